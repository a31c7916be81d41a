#include "record/spans.h"

#include <deque>
#include <mutex>
#include <utility>

namespace torch_ort {
namespace {

std::mutex spans_mutex;
auto& spans = *new std::deque<Span>;
// Another thread may be within a span that has been forgotten.
int spans_generation = 0;
thread_local Timed* innermost = nullptr;

}  // namespace

std::vector<Span> spans_so_far() {
  std::lock_guard guard(spans_mutex);
  return {spans.begin(), spans.end()};
}

void forget_spans() {
  std::lock_guard guard(spans_mutex);
  spans.clear();
  ++spans_generation;
}

void Timed::begin(const char* kind, std::string_view name) {
  entered_ = Clock::now();
  const int line = innermost ? -1 : find_line();
  std::lock_guard guard(spans_mutex);
  const bool is_held = innermost && innermost->generation_ == spans_generation;
  spans.push_back({kind, std::string(name), line, is_held ? innermost->position_ : -1});
  position_ = spans.size() - 1;
  generation_ = spans_generation;
  outer_ = std::exchange(innermost, this);
  started_ = Clock::now();
}

void Timed::end() {
  const std::chrono::duration<double, std::milli> own = Clock::now() - started_ - inner_;
  innermost = outer_;
  std::lock_guard guard(spans_mutex);
  if (generation_ != spans_generation) return;
  spans[position_].milliseconds = own.count();
  spans[position_].ops = std::move(ops_);
  if (outer_) outer_->inner_ += Clock::now() - entered_;
}

}  // namespace torch_ort
