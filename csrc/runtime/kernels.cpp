#include "runtime/kernels.h"

#include <vector>

namespace torch_ort {
namespace {

std::vector<const OrtCustomOp*>& kernels() {
  static std::vector<const OrtCustomOp*> all;
  return all;
}

}  // namespace

void add_kernel(const OrtCustomOp* kernel) { kernels().push_back(kernel); }

Ort::CustomOpDomain kernels_for(std::string_view model, const std::string& domain) {
  constexpr size_t kLongestSearched = 1 << 20;
  Ort::CustomOpDomain named(domain.c_str());
  for (const OrtCustomOp* kernel : kernels()) {
    if (model.size() > kLongestSearched || model.find(kernel->GetName(kernel)) != model.npos)
      named.Add(kernel);
  }
  return named;
}

}  // namespace torch_ort
