#include "kernels/gemm.h"

#include "runtime/library.h"

namespace torch_ort {
namespace {

constexpr const char* kInputs[] = {"a", "b"};
constexpr const char* kOutput = "product";

Ort::ValueInfo any_matrix(const char* name) {
  std::vector<std::string> unnamed(2);
  Ort::TensorTypeAndShapeInfo tensor(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, {-1, -1}, &unnamed);
  return Ort::ValueInfo(name, Ort::TypeInfo::CreateTensorInfo(tensor.GetConst()).GetConst());
}

// A session with no threads. InvokeOp would hand Gemm the pool that its caller is running on, and ORT does
// not support nested loops on one pool.
Ort::Session* make_session(int64_t transpose_b) {
  std::vector<Ort::ValueInfo> inputs, outputs;
  for (const char* name : kInputs) inputs.push_back(any_matrix(name));
  outputs.push_back(any_matrix(kOutput));
  std::vector<Ort::OpAttr> attributes;
  attributes.emplace_back("transB", &transpose_b, 1, ORT_OP_ATTR_INT);
  Ort::Node node("Gemm", "", "gemm", {kInputs[0], kInputs[1]}, {kOutput}, attributes);
  Ort::Graph graph;
  graph.SetInputs(inputs);
  graph.SetOutputs(outputs);
  graph.AddNode(node);
  Ort::Model model(std::vector<Ort::Model::DomainOpsetPair>{{"", 21}});
  model.AddGraph(graph);
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).DisableMemPattern().DisableCpuMemArena();
  options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
  return new Ort::Session(environment(), model, options);
}

Ort::Value wrap(Matrix matrix) {
  static const auto& host =
      *new Ort::MemoryInfo(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault));
  int64_t shape[] = {matrix.rows, matrix.columns};
  return Ort::Value::CreateTensor(host, const_cast<float*>(matrix.data), shape[0] * shape[1], shape, 2);
}

void run(Ort::Session& session, Matrix a, Matrix b, Matrix result) {
  Ort::Value inputs[] = {wrap(a), wrap(b)}, output = wrap(result);
  session.Run(Ort::RunOptions(nullptr), kInputs, inputs, 2, &kOutput, &output, 1);
}

}  // namespace

void multiply(Matrix a, Matrix b, float* result) {
  static Ort::Session* session = make_session(false);
  run(*session, a, b, {result, a.rows, b.columns});
}

void multiply_by_transpose(Matrix a, Matrix b, float* result) {
  static Ort::Session* session = make_session(true);
  run(*session, a, b, {result, a.rows, b.rows});
}

}  // namespace torch_ort
