// The ops that `all_ops` claims, and where their tensors lie.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace test_ep::pretend {

enum class Role {
  kArithmetic,
  kMove,     // Copies elements without changing them.
  kScatter,  // A move, unless it has a reduction.
  kConvert,  // An attribute names the dtype of its result.
  kView,     // Its result may share its input's memory.
  kMeasure,  // Reads only the shape of its input, and leaves its result on the host.
};

struct Listing {
  const char* domain;
  std::string type;
  Role role;
  // The half-open range of the inputs that describe the work, and so stay on the host.
  size_t host_begin, host_end;

  bool is_host_input(size_t index) const { return host_begin <= index && index < host_end; }
};

const std::vector<Listing>& catalog();

// Null if the op is not in the catalog.
const Listing* find_listing(std::string_view domain, std::string_view type);

}  // namespace test_ep::pretend
