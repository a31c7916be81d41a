#include "python/records.h"

#include <unordered_map>

namespace torch_ort {
namespace {

using namespace py::literals;

class Describer {
 public:
  py::object describe(const Signature& signature, const TensorTypes& meta_types) const {
    auto allows = [&](Approximation kind) { return (signature.approximations & kind) != 0; };
    return description_(
        "lowering"_a = signature.definition->lowering, "name"_a = name_of(signature.definition->op),
        "default_dtype"_a = signature.default_dtype, "arguments"_a = list(signature.arguments),
        "results"_a = list(meta_types), "may_approximate"_a = allows(kOnAnyProvider),
        "allows_tf32_products"_a = allows(kTf32Products),
        "allows_tf32_convolutions"_a = allows(kTf32Convolutions));
  }

  py::object describe(const Batch& batch) const {
    // The layers of a model make the same calls, and so share their descriptions.
    std::unordered_map<const Outline*, py::object> descriptions;
    py::list records;
    const int64_t* key = batch.key.data();
    for (const Record& record : batch.records) {
      py::object& description = descriptions[record.outline.get()];
      if (!description) description = describe(*record.signature, record.outline->meta_types);
      Words slots(key + 2 + record.destinations.size(), record.buffers.size());
      records.append(record_("description"_a = description, "destinations"_a = list(record.destinations),
                             "slots"_a = list(slots)));
      key = slots.data() + slots.size();
    }
    std::vector<bool> alive(batch.alive().begin(), batch.alive().end());
    return recording_("records"_a = records, "alive"_a = alive, "words"_a = list(batch.numbers()),
                      "first_alike"_a = list(batch.first_alike));
  }

 private:
  template <class Items>
  py::list list(const Items& items) const {
    py::list converted;
    for (const auto& item : items) converted.append(convert(item));
    return converted;
  }

  template <class Plain>
  py::object convert(const Plain& value) const {
    return py::cast(value);
  }
  py::object convert(const std::vector<Argument>& items) const { return list(items); }
  py::object convert(const Argument& argument) const {
    return std::visit([this](const auto& value) { return this->convert(value); }, argument.value);
  }
  py::object convert(TensorType type) const {
    return type ? tensor_type_("dtype"_a = type.dtype, "rank"_a = int{type.rank}) : py::none();
  }
  py::object convert(NumberType type) const {
    bool is_python = type.dtype == c10::ScalarType::Undefined;
    return number_type_("kind"_a = type.kind, "dtype"_a = is_python ? py::none() : py::cast(type.dtype));
  }

  py::module_ module_ = py::module_::import("torch_ort.lower.records");
  py::object tensor_type_ = module_.attr("TensorType"), number_type_ = module_.attr("NumberType"),
             description_ = module_.attr("Description"), record_ = module_.attr("Record"),
             recording_ = module_.attr("Recording");
};

}  // namespace

py::object description_of(const Signature& signature, const TensorTypes& meta_types) {
  return Describer().describe(signature, meta_types);
}

py::object recording_of(const Batch& batch) { return Describer().describe(batch); }

}  // namespace torch_ort
