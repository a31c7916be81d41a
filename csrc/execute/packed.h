// The packed copies that ORT makes of constant matrices. Executables with a constant in common share them.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "runtime/library.h"

namespace torch_ort {

// One session's use of a container of packed matrices.
class PackedShare {
 public:
  // `versions` are those of the session's constants.
  explicit PackedShare(std::vector<uint64_t> versions);
  ~PackedShare();
  PackedShare(const PackedShare&) = delete;
  PackedShare& operator=(const PackedShare&) = delete;

  std::shared_ptr<Ort::PrepackedWeightsContainer> container() const { return {store_, &store_->container}; }

  // Whether the container has a matrix that no session uses. It frees nothing until all its users are gone.
  bool has_waste() const { return store_->has_waste; }

 private:
  struct Store {
    Ort::PrepackedWeightsContainer container;
    std::map<uint64_t, int> users;
    bool has_waste = false;
  };

  std::vector<uint64_t> versions_;
  std::shared_ptr<Store> store_;
};

}  // namespace torch_ort
