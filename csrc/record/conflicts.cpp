#include "record/conflicts.h"

#include <optional>

#include "runtime/lock.h"

namespace torch_ort {
namespace {

struct Obstacle {
  Queue* queue;
  uint64_t round;
  const char* reason;
};

std::optional<Obstacle> find_obstacle(Needs needs, const Queue* own) {
  for (const Need& need : needs) {
    for (const Use& use : need.buffer->uses) {
      if (!use.is_pending()) continue;
      auto* queue = static_cast<Queue*>(use.queue);
      if (queue == own) {
        // A graph reads a storage as one dtype.
        if (use.dtype != need.dtype) return Obstacle{queue, use.last_round, "view as another dtype"};
      } else {
        uint64_t round = need.access == Access::Write ? use.last_round : use.last_writing_round;
        if (round > queue->finished) return Obstacle{queue, round, "another thread needs a tensor"};
      }
    }
  }
  return std::nullopt;
}

// The needs of a thread that is waiting for a round. Newcomers that conflict with them wait behind it:
// threads that keep reading a weight would otherwise never all be done with it, and its writer would wait
// forever.
class Claim {
 public:
  explicit Claim(Needs needs) : needs_(needs) { all().push_back(this); }
  ~Claim() {
    std::erase(all(), this);
    wake_waiters();
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  static bool is_ahead_of(Needs needs) {
    if (all().empty()) return false;
    // A signal's handler may have interrupted the very round or claim that the others are waiting for.
    auto is_own = [](const Claim* claim) { return claim->thread_ == std::this_thread::get_id(); };
    if (Round::is_on_this_thread() || std::ranges::any_of(all(), is_own)) return false;
    return std::ranges::any_of(all(), [&](const Claim* claim) { return claim->conflicts_with(needs); });
  }

 private:
  static std::vector<const Claim*>& all() {
    static auto* claims = new std::vector<const Claim*>;
    return *claims;
  }

  bool conflicts_with(Needs others) const {
    for (const Need& a : needs_) {
      for (const Need& b : others) {
        if (a.buffer == b.buffer && (a.access == Access::Write || b.access == Access::Write)) return true;
      }
    }
    return false;
  }

  Needs needs_;
  std::thread::id thread_ = std::this_thread::get_id();
};

// The use of `buffer` by `queue`: the pending one, or else a fresh one.
Use& use_by(Queue& queue, Buffer& buffer, c10::ScalarType dtype) {
  Use* spare = nullptr;
  for (Use& use : buffer.uses) {
    if (!use.is_pending()) {
      spare = &use;
    } else if (use.queue == &queue) {
      return use;
    }
  }
  Use fresh{.queue = &queue, .dtype = dtype};
  return spare ? *spare = fresh : buffer.uses.emplace_back(fresh);
}

}  // namespace

bool make_way(Needs needs, const Queue* own) {
  bool has_waited = false;
  for (; Claim::is_ahead_of(needs); has_waited = true) wait_for_another_thread();
  std::optional<Obstacle> obstacle = find_obstacle(needs, own);
  if (!obstacle) return has_waited;
  Claim claim(needs);
  for (; obstacle; obstacle = find_obstacle(needs, own))
    finish_round(*obstacle->queue, obstacle->round, obstacle->reason);
  return true;
}

void note_uses(Needs needs, Queue& queue) {
  for (const Need& need : needs) {
    Use& use = use_by(queue, *need.buffer, need.dtype);
    use.last_round = queue.gathering;
    if (need.access == Access::Write) use.last_writing_round = queue.gathering;
    if (use.dtype != need.dtype) use.dtype.reset();
  }
}

}  // namespace torch_ort
