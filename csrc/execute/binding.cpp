#include "execute/binding.h"

#include "runtime/types.h"

namespace torch_ort {

void Binding::point_at(const Memory& place, char* address) {
  if (value && address == data && &place == memory) return;
  value = Ort::Value(nullptr);
  data = address;
  memory = &place;
  value =
      Ort::Value::CreateTensor(place.info(), data, nbytes, shape.data(), shape.size(), element_type(dtype));
}

const Block& Binding::contents_of(Buffer& buffer, Memory& wanted, const std::shared_ptr<Provider>& provider) {
  const Block& contents = buffer.contents();
  if (&contents.memory() == &wanted) return contents;
  // A session takes host memory on any provider, but another provider's memory would crash it.
  if (buffer.shared && contents.memory().is_host()) return contents;
  // Another queue's run may be reading the block that a move would free.
  bool may_move = !buffer.shared && buffer.queue_count() <= 1 && &wanted == &provider->memory();
  if (!may_move) return block = copy_to(wanted, contents, buffer.nbytes);
  buffer.hold(copy_to(wanted, contents, buffer.nbytes), provider);
  return buffer.block;
}

Executor::Executor(const Provider& provider, bool is_large) {
  if (provider.is_thread_safe) unlocked_.emplace();
  // Another provider may use OpenMP itself.
  if (is_large && provider.is_cpu()) pool_.emplace(/*for_many_ops=*/true);
}

void Executor::run(const Session& session, const Wiring& wiring, std::span<Binding> bindings) {
  c10::SmallVector<OrtValue*, 256> values;
  size_t nbytes = 0;
  for (const auto* indices : {&wiring.inputs, &wiring.outputs}) {
    for (int index : *indices) {
      values.push_back(bindings[index].value);
      nbytes += bindings[index].nbytes;
    }
  }
  OrtValue** outputs = values.data() + wiring.inputs.size();
  session.run(wiring.input_names, values.data(), wiring.output_names, outputs, nbytes);
  for (size_t i = 0; i < wiring.outputs.size(); ++i) {
    if (Ort::Value& value = bindings[wiring.outputs[i]].value; !value) value = Ort::Value(outputs[i]);
  }
}

}  // namespace torch_ort
