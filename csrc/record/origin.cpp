#include "record/origin.h"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

#include <map>

#include "record/cache.h"

namespace torch_ort {
namespace {

constexpr size_t kMostPasses = 256;

// The threads that have called ops. Each holds the only strong pointer to its id.
auto& threads = *new std::map<uint64_t, std::weak_ptr<uint64_t>>;

// The thread that this one's last op belonged to.
thread_local uint64_t working_for = 0;

uint64_t this_thread() {
  thread_local std::shared_ptr<uint64_t> id = [] {
    auto made = std::make_shared<uint64_t>(at::RecordFunction::currentThreadId());
    std::erase_if(threads, [](const auto& entry) { return entry.second.expired(); });
    threads[*made] = made;
    return made;
  }();
  return *id;
}

// The first node decides, as a leaf's node may have been made by any thread that shares the leaf.
uint64_t thread_of(int64_t pass, const torch::autograd::Node* node) {
  static auto& passes = *new Cache<uint64_t>(kMostPasses);
  if (auto known = passes.find({&pass, 1})) return *known;
  // A pass within a pass, as a reentrant checkpoint starts, has had its forward pass on this very thread.
  bool is_own = !node || node->thread_id() == this_thread();
  uint64_t thread = is_own ? (working_for ? working_for : this_thread()) : node->thread_id();
  return *passes.insert({&pass, 1}, has_ended(thread) ? kAnyThread : thread);
}

}  // namespace

Origin current_origin() {
  int pass = torch::autograd::get_current_graph_task_id();
  if (pass < 0) return {working_for = this_thread()};
  auto node = torch::autograd::get_current_node();
  working_for = thread_of(pass, node.get());
  return {working_for, true, node && typeid(*node) == typeid(torch::autograd::AccumulateGrad)};
}

bool has_ended(uint64_t thread) {
  auto found = threads.find(thread);
  return found == threads.end() || found->second.expired();
}

}  // namespace torch_ort
