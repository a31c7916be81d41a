#include "traits.h"

#include "../options.h"

namespace test_ep::pretend {

Traits read_traits(Api api, const OrtSessionOptions* session) {
  const auto flag = [&](const char* name) {
    return parse_flag(find_option(api, session, name).value_or("0"));
  };
  const std::string precision = find_option(api, session, "precision").value_or("float32");
  if (precision != "float32" && precision != "float16")
    refuse("precision", precision, "'float32' or 'float16'");
  const Traits traits{.all_ops = flag("all_ops"),
                      .halves = flag("halves"),
                      .rounds_to_float16 = precision == "float16",
                      .fixed_sizes = flag("fixed_sizes"),
                      .stream = flag("stream")};
  if (traits.halves && !traits.all_ops)
    throw std::invalid_argument(EP_NAME ": option halves needs all_ops=1.");
  return traits;
}

}  // namespace test_ep::pretend
