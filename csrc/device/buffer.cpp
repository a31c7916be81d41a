#include "device/buffer.h"

#include <map>
#include <mutex>

#include "device/allocator.h"
#include "device/autograd_threads.h"
#include "device/recovery.h"
#include "runtime/lock.h"

namespace torch_ort {
namespace {

// Stands for the data until someone asks for it. It is not null, which PyTorch takes for a missing storage,
// and faults if read.
void* const kNoAddress = reinterpret_cast<void*>(uintptr_t{0xffff} << 48);

std::mutex exposed_mutex;
auto& exposed_buffers = *new std::map<const char*, Buffer*>;

void forget_address(Buffer& buffer) {
  if (!std::exchange(buffer.exposed, false) || is_bad_fork()) return;
  std::lock_guard lock(exposed_mutex);
  auto found = exposed_buffers.find(buffer.block.data());
  if (found != exposed_buffers.end() && found->second == &buffer) exposed_buffers.erase(found);
}

void release_buffer(void* context) {
  auto buffer = BufferPtr::reclaim(static_cast<Buffer*>(context));
  buffer->alive = false;
  note_freed(buffer->device, buffer->nbytes);
}

c10::DataPtr data_pointer(BufferPtr buffer, void* address) {
  c10::Device device(kOrt, buffer->device);
  void* data = buffer->nbytes ? address : nullptr;
  return {data, buffer.release(), release_buffer, device};
}

BufferPtr make_buffer(c10::DeviceIndex device, size_t nbytes) {
  check_not_forked();
  check_bound(device);
  prepare_autograd();
  abandoning_step_if_refused([&] { note_allocated(device, nbytes); });
  return c10::make_intrusive<Buffer>(device, nbytes);
}

void set_address(c10::StorageImpl& storage, void* address) {
  c10::DataPtr& pointer = storage._mutable_data_ptr_no_checks();
  pointer = {address, pointer.release_context(), release_buffer, pointer.device()};
}

// Called when someone takes a storage's data pointer, through which they may read or write.
void expose_storage(c10::StorageImpl* storage) {
  auto* buffer = storage->_mutable_data_ptr_no_checks().cast_context<Buffer>(release_buffer);
  if (DryRun::active() || !buffer || buffer->nbytes == 0) return;
  Lock lock;
  BufferPtr held = pointer_to(*buffer);
  flush_for(*buffer, Access::Write, "data_ptr");
  buffer->check_readable();
  buffer->expose();
  buffer->mark_written(/*is_whole=*/false);
  set_address(*storage, buffer->block.data());
}

// Takes over a storage that PyTorch made around a raw pointer, as `from_dlpack` does.
void adopt(c10::StorageImpl& storage) {
  Lock lock;
  c10::DataPtr& pointer = storage._mutable_data_ptr_no_checks();
  void* address = pointer.get();
  Buffer* original = find_exposed(address);
  // A slice of a storage has its allocator, and an address within it.
  TORCH_CHECK(
      original || storage.nbytes() == 0 || storage.allocator() != &device_allocator(),
      "A storage in a provider's own memory cannot be sliced, as its pointers cannot be offset. Slice a "
      "tensor, or the storage's copy on cpu.");
  BufferPtr held = original ? pointer_to(*original) : nullptr;
  if (original) flush_for(*original, Access::Write, "DLPack");
  if (pointer.get_deleter() == release_buffer) return;  // Another thread has adopted it meanwhile.
  BufferPtr buffer = make_buffer(resolve(pointer.device().index()), storage.nbytes());
  Memory* memory = &Memory::host();
  if (original) {
    // An alias that owns nothing, such as pickle's, is a passing use of `data_ptr()` and shares nothing.
    if (pointer.get_context()) original->shared = true;
    original->version = next_version();
    memory = &original->block.memory();
    buffer->provider = original->provider;
  }
  if (address) {
    buffer->block =
        Block(*memory, address, storage.nbytes(), std::make_shared<c10::DataPtr>(std::move(pointer)));
    buffer->exposed = buffer->shared = buffer->has_value = true;
  }
  storage.set_data_ptr_noswap(data_pointer(std::move(buffer), address));
}

}  // namespace

uint64_t next_version() {
  static std::atomic<uint64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

Buffer::Buffer(c10::DeviceIndex device, size_t nbytes)
    : device(device), nbytes(nbytes), version(next_version()) {}

Buffer::~Buffer() { forget_address(*this); }

const Block& Buffer::contents() {
  if (other_form) hold(other_form->unfold(/*is_last_use=*/other_form.use_count() == 1), nullptr);
  if (!block) {
    const auto& owner = provider_of(device);
    hold(owner->memory().allocate(nbytes), owner);
  }
  return block;
}

void Buffer::hold(Block replacement, const std::shared_ptr<Provider>& owner) {
  forget_address(*this);
  block = std::move(replacement);
  other_form = nullptr;
  version = next_version();  // A session may point into the old block for a constant.
  if (!block.memory().is_host()) {
    provider = owner;
  } else if (provider) {
    provider = nullptr;
  }
}

void Buffer::hold(std::shared_ptr<OtherForm> replacement) {
  forget_address(*this);
  block = {};
  other_form = std::move(replacement);
  version = next_version();
  provider = nullptr;
}

void Buffer::mark_written(bool is_whole) {
  version = next_version();
  if (is_whole) failure = nullptr;
  has_value = !failure;
}

void Buffer::check_readable() const {
  if (!failure) return;
  failure->was_raised = true;
  std::rethrow_exception(failure->error);
}

void Buffer::expose() {
  const char* address = contents().data();
  block.memory().wait();
  if (std::exchange(exposed, true)) return;
  std::lock_guard lock(exposed_mutex);
  exposed_buffers[address] = this;
}

Buffer* find_exposed(const void* pointer) {
  auto* address = static_cast<const char*>(pointer);
  std::lock_guard lock(exposed_mutex);
  auto after = exposed_buffers.upper_bound(address);
  if (after == exposed_buffers.begin()) return nullptr;
  auto [start, buffer] = *std::prev(after);
  return address < start + (buffer->block.memory().is_host() ? buffer->nbytes : 1) ? buffer : nullptr;
}

Buffer& buffer_of(const c10::Storage& storage) {
  c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
  if (impl._mutable_data_ptr_no_checks().get_deleter() != release_buffer) adopt(impl);
  if (!impl.has_materializer()) impl.set_materializer(expose_storage);
  return *static_cast<Buffer*>(impl._mutable_data_ptr_no_checks().get_context());
}

c10::Storage make_storage(c10::DeviceIndex device, size_t nbytes) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), nbytes,
                       data_pointer(make_buffer(device, nbytes), kNoAddress), &device_allocator(),
                       /*resizable=*/true);
  storage.unsafeGetStorageImpl()->set_materializer(expose_storage);
  return storage;
}

c10::DataPtr make_data_pointer(c10::DeviceIndex device, size_t nbytes) {
  Lock lock;
  c10::DataPtr pointer = data_pointer(make_buffer(device, nbytes), kNoAddress);
  if (nbytes == 0) return pointer;
  auto* buffer = static_cast<Buffer*>(pointer.get_context());
  buffer->expose();
  buffer->has_value = true;  // Its maker may write to it unseen.
  return {buffer->block.data(), pointer.release_context(), release_buffer, pointer.device()};
}

void resize_storage(const c10::Storage& storage, size_t nbytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  Lock lock;
  BufferPtr old = pointer_to(buffer_of(storage));
  c10::DataPtr pointer = data_pointer(make_buffer(old->device, nbytes), kNoAddress);
  if (size_t kept = std::min(nbytes, old->nbytes)) {
    if (old->queue_count() > 0) flush_for(*old, Access::Read, "resize_");
    auto* resized = static_cast<Buffer*>(pointer.get_context());
    resized->failure = old->failure;
    resized->has_value = old->has_value;
    if (old->has_memory()) copy_bytes(resized->contents(), old->contents(), kept);
  }
  storage.unsafeGetStorageImpl()->set_data_ptr_noswap(std::move(pointer));
  storage.set_nbytes(nbytes);
}

bool& DryRun::active() {
  thread_local bool flag = false;
  return flag;
}

}  // namespace torch_ort
