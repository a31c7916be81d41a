// Finds the line of the user's program that an op or a flush is for, and hands spans to Python.
#include <ATen/SequenceNumber.h>
#include <frameobject.h>
#include <torch/csrc/autograd/function.h>

#include <map>

#include "python/bindings.h"
#include "record/spans.h"

namespace torch_ort {
namespace {

// A file and a line of it, or "" and 0.
using SourceLine = std::pair<std::string, int>;
// The innermost line of the user's, and the innermost of any library that it has called.
using Place = std::pair<SourceLine, SourceLine>;

// The GIL guards this.
struct Lines {
  // How the names of files begin that are PyTorch's or ours, and those of other libraries.
  std::vector<std::string> hidden, libraries;
  std::map<Place, int> numbers;
  // By the number of the autograd node that was made there.
  std::map<uint64_t, int> of_nodes;
  int last = -1;
};
auto& lines = *new Lines;

bool begins_with_any(std::string_view file, const std::vector<std::string>& beginnings) {
  return std::ranges::any_of(beginnings, [&](const std::string& text) { return file.starts_with(text); });
}

Place place_of_this_thread() {
  Place place;
  auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  for (; frame && !frame.is_none(); frame = frame.attr("f_back")) {
    const std::string file =
        py::bytes(frame.attr("f_code").attr("co_filename").attr("encode")("utf-8", "replace"));
    if (begins_with_any(file, lines.hidden)) continue;
    const SourceLine line{file, PyFrame_GetLineNumber(reinterpret_cast<PyFrameObject*>(frame.ptr()))};
    if (!begins_with_any(file, lines.libraries)) return {line, place.second};
    if (place.second.first.empty()) place.second = line;
  }
  return place;
}

// No Python code may run here, not even a finalizer: the caller is in the middle of queueing or flushing.
int line_of_this_thread() {
  py::gil_scoped_acquire gil;
  const bool was_collecting = PyGC_Disable();
  const Place place = place_of_this_thread();
  if (was_collecting) PyGC_Enable();
  const auto node = torch::autograd::get_current_node();
  if (node && place.first.first.empty()) {
    const auto made = lines.of_nodes.find(node->sequence_nr());
    return lines.last = made == lines.of_nodes.end() ? lines.last : made->second;
  }
  lines.last = lines.numbers.try_emplace(place, lines.numbers.size()).first->second;
  if (!node) lines.of_nodes.try_emplace(at::sequence_number::peek() - 1, lines.last);
  return lines.last;
}

}  // namespace

void bind_lines(py::module_& m) {
  find_line = line_of_this_thread;
  py::class_<Span>(m, "Span")
      .def_readonly("kind", &Span::kind)
      .def_readonly("name", &Span::name)
      .def_readonly("line", &Span::line)
      .def_readonly("parent", &Span::parent)
      .def_readonly("milliseconds", &Span::milliseconds)
      .def_readonly("ops", &Span::ops);
  m.def("watch_spans", [](std::vector<std::string> hidden, std::vector<std::string> libraries) {
    if (span_watchers == 0) lines = {std::move(hidden), std::move(libraries)}, forget_spans();
    ++span_watchers;
  });
  m.def("unwatch_spans", [] {
    if (--span_watchers == 0) lines = {}, forget_spans();
  });
  m.def("spans", spans_so_far);
  m.def("places", [] { return lines.numbers; });
}

}  // namespace torch_ort
