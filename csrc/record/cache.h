// A bounded cache that compares whole keys.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace torch_ort {

using Words = std::span<const int64_t>;

// Forgets the least recently used entries once their costs exceed the budget.
template <class Value>
class Cache {
 public:
  explicit Cache(size_t budget) : budget_(budget) {}

  // Shared, as an entry may be evicted while its user calls Python.
  std::shared_ptr<Value> find(Words key) {
    auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  std::shared_ptr<Value> insert(Words key, Value value, size_t cost = 1) {
    if (auto present = find(key)) return present;
    entries_.push_front({{key.begin(), key.end()}, std::make_shared<Value>(std::move(value)), 0});
    index_.emplace(entries_.front().key, entries_.begin());
    auto inserted = entries_.front().value;
    set_cost(key, cost);
    return inserted;
  }

  // Counts as a use of the entry, if it is still there.
  void set_cost(Words key, size_t cost) {
    if (!find(key)) return;
    cost_ += cost - std::exchange(entries_.front().cost, cost);
    for (; cost_ > budget_ && entries_.size() > 1; entries_.pop_back()) {
      cost_ -= entries_.back().cost;
      index_.erase(entries_.back().key);
    }
  }

 private:
  struct Entry {
    std::vector<int64_t> key;
    std::shared_ptr<Value> value;
    size_t cost;
  };
  struct Hash {
    size_t operator()(Words key) const {
      uint64_t hash = key.size();
      for (int64_t word : key) hash = (hash ^ (hash >> 29) ^ word) * 0x9e3779b97f4a7c15;
      return hash;
    }
  };
  struct Equal {
    bool operator()(Words a, Words b) const { return std::ranges::equal(a, b); }
  };

  size_t budget_, cost_ = 0;
  std::list<Entry> entries_;
  std::unordered_map<Words, typename std::list<Entry>::iterator, Hash, Equal> index_;
};

}  // namespace torch_ort
