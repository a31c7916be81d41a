#include "runtime/kernels.h"

#include <map>
#include <mutex>
#include <vector>

namespace torch_ort {
namespace {

std::vector<const OrtCustomOp*>& kernels() {
  static std::vector<const OrtCustomOp*> all;
  return all;
}

}  // namespace

void add_kernel(const OrtCustomOp* kernel) { kernels().push_back(kernel); }

OrtCustomOpDomain* kernels_in_domain(const std::string& name) {
  static std::mutex mutex;
  static auto& domains = *new std::map<std::string, Ort::CustomOpDomain>;
  std::lock_guard guard(mutex);
  if (auto found = domains.find(name); found != domains.end()) return found->second;
  Ort::CustomOpDomain domain(name.c_str());
  for (const OrtCustomOp* kernel : kernels()) domain.Add(kernel);
  return domains.emplace(name, std::move(domain)).first->second;
}

}  // namespace torch_ort
