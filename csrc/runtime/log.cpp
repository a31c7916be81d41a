#include "runtime/log.h"

#include <c10/util/Exception.h>
#include <strings.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace torch_ort {
namespace {

// In the order of OrtLoggingLevel.
constexpr const char* kLevelNames[] = {"verbose", "info", "warning", "error", "fatal"};
constexpr size_t kMostWarnings = 8, kLongestWarning = 500;

thread_local std::string* collected_warnings = nullptr;

OrtLoggingLevel printed_level() {
  static const OrtLoggingLevel level = [] {
    const char* name = std::getenv("TORCH_ORT_LOG");
    // Errors reach the user as exceptions, so they need not be printed too.
    if (!name || !*name) return ORT_LOGGING_LEVEL_FATAL;
    int index = 0;
    while (index < ORT_LOGGING_LEVEL_FATAL && strcasecmp(name, kLevelNames[index]) != 0) ++index;
    TORCH_CHECK_VALUE(index < ORT_LOGGING_LEVEL_FATAL, "TORCH_ORT_LOG is '", name,
                      "'; it must be verbose, info, warning or error.");
    return static_cast<OrtLoggingLevel>(index);
  }();
  return level;
}

void add_warning(std::string& lines, std::string_view message) {
  if (std::cmp_greater_equal(std::ranges::count(lines, '\n') + 1, kMostWarnings)) return;
  std::string line(message.substr(0, kLongestWarning));
  // Python must be able to decode it, wherever it was cut.
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c > '~'; }, ' ');
  line.erase(line.find_last_not_of(' ') + 1);
  if (lines.find(line) == lines.npos) lines += (lines.empty() ? "" : "\n") + line;
}

}  // namespace

OrtLoggingLevel reported_level() { return std::min(printed_level(), ORT_LOGGING_LEVEL_WARNING); }

void log_message(void*, OrtLoggingLevel level, const char*, const char*, const char* location,
                 const char* message) noexcept {
  if (collected_warnings && level >= ORT_LOGGING_LEVEL_WARNING) add_warning(*collected_warnings, message);
  if (level >= printed_level())
    std::fprintf(stderr, "[ort %s] %s: %s\n", kLevelNames[level], location, message);
}

CollectedWarnings::CollectedWarnings(std::string& lines)
    : outer_(std::exchange(collected_warnings, &lines)) {}

CollectedWarnings::~CollectedWarnings() { collected_warnings = outer_; }

}  // namespace torch_ort
