#include "runtime/mapped_files.h"

#include <c10/util/ScopeExit.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace torch_ort {

void release_mapped_pages(const void* data, size_t nbytes) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  const size_t start = reinterpret_cast<uintptr_t>(data), first = (start + page - 1) / page,
               end = (start + nbytes) / page;
  const int table = first < end ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
  if (table < 0) return;
  auto close_table = c10::make_scope_exit([&] { close(table); });
  // A private page that has been written to is the process's own, and lacks this bit.
  constexpr uint64_t kIsOfFile = uint64_t{1} << 61;
  auto are_of_file = [&](size_t count) {
    std::vector<uint64_t> entries(count);
    const ssize_t size = count * sizeof(uint64_t);
    return pread(table, entries.data(), size, first * sizeof(uint64_t)) == size &&
           std::ranges::all_of(entries, [](uint64_t entry) { return entry & kIsOfFile; });
  };
  if (are_of_file(1) && are_of_file(end - first))
    madvise(reinterpret_cast<void*>(first * page), (end - first) * page, MADV_DONTNEED);
}

}  // namespace torch_ort
