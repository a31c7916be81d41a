#include "options.h"

#include <strings.h>

#include <cctype>
#include <charconv>

namespace test_ep {

std::optional<std::string> find_option(Api api, const OrtSessionOptions* session, const std::string& name) {
  // ORT files a provider's options among the session's, under its name in lower case.
  std::string key = "ep." EP_NAME ".";
  for (char& letter : key) letter = static_cast<char>(std::tolower(letter));
  key += name;
  int present = 0;
  api.check(api.ort.HasSessionConfigEntry(session, key.c_str(), &present));
  if (!present) return std::nullopt;

  size_t size = 0;
  api.check(api.ort.GetSessionConfigEntry(session, key.c_str(), nullptr, &size));
  std::string value(size, '\0');
  api.check(api.ort.GetSessionConfigEntry(session, key.c_str(), value.data(), &size));
  value.pop_back();  // The size counts the terminator.
  return value;
}

[[noreturn]] void refuse(const std::string& name, const std::string& value, const std::string& expected) {
  throw std::invalid_argument(EP_NAME ": option " + name + " must be " + expected + ", not '" + value + "'.");
}

bool parse_flag(const std::string& text) { return text != "0" && strcasecmp(text.c_str(), "false") != 0; }

namespace {

unsigned parse_device_id(const std::string& text) {
  unsigned id = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, id);
  if (error != std::errc{} || stop != end) refuse("device_id", text, "a non-negative 32-bit integer");
  return id;
}

Failure parse_failure(const std::string& text) {
  if (text == "create") return Failure::kCreate;
  if (text == "run") return Failure::kRun;
  refuse("fail", text, "'create' or 'run'");
}

const Op* parse_op_type(const std::string& name, const std::string& text) {
  if (const Op* op = find_op(text)) return op;
  std::string types;
  for (const Op& op : all_ops()) types += (types.empty() ? "" : ", ") + std::string(op.type);
  refuse(name, text, "one of " + types);
}

}  // namespace

Options read_options(Api api, const OrtSessionOptions* session) {
  Options options;
  if (auto text = find_option(api, session, "device_id")) options.device_id = parse_device_id(*text);
  if (auto text = find_option(api, session, "some_config")) options.some_config = *text;
  if (auto text = find_option(api, session, "quiet")) options.quiet = parse_flag(*text);
  if (auto text = find_option(api, session, "fail")) options.fail = parse_failure(*text);
  const auto op = [&](const char* name) {
    const auto text = find_option(api, session, name);
    return text ? parse_op_type(name, *text) : nullptr;
  };
  options.wrong_result = op("wrong_result");
  options.wrong_on_nan = op("wrong_on_nan");
  options.wrong_when_fused = op("wrong_when_fused");
  return options;
}

}  // namespace test_ep
