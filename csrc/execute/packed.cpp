#include "execute/packed.h"

#include <algorithm>

namespace torch_ort {

PackedShare::PackedShare(std::vector<uint64_t> versions) : versions_(std::move(versions)) {
  static auto& stores = *new std::vector<std::weak_ptr<Store>>;
  std::erase_if(stores, [](const auto& store) { return store.expired(); });
  for (const auto& known : stores) {
    auto store = known.lock();
    auto is_there = [&](uint64_t version) { return store->users.contains(version); };
    if (store && !store->has_waste && std::ranges::any_of(versions_, is_there)) store_ = store;
  }
  if (!store_) stores.push_back(store_ = std::make_shared<Store>());
  for (uint64_t version : versions_) ++store_->users[version];
}

PackedShare::~PackedShare() {
  for (uint64_t version : versions_) store_->has_waste |= --store_->users[version] == 0;
}

}  // namespace torch_ort
