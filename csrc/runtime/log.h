// What ONNX Runtime and its providers log.
#pragma once

#include <string>

#include "runtime/library.h"

namespace torch_ort {

// The least severe level that ORT must report: that of TORCH_ORT_LOG, or warnings. Throws for a bad value.
OrtLoggingLevel reported_level();

// An OrtLoggingFunction that prints what TORCH_ORT_LOG asks for.
void log_message(void*, OrtLoggingLevel level, const char* category, const char* logger, const char* location,
                 const char* message) noexcept;

// While one exists, the first few warnings and errors that this thread logs are added to `lines`.
class CollectedWarnings {
 public:
  explicit CollectedWarnings(std::string& lines);
  ~CollectedWarnings();
  CollectedWarnings(const CollectedWarnings&) = delete;
  CollectedWarnings& operator=(const CollectedWarnings&) = delete;

 private:
  std::string* outer_;
};

}  // namespace torch_ort
