#include "base/json_rpc.hpp"

#include <algorithm>
#include <array>

#include "base/fields.hpp"
#include "base/messages.hpp"

namespace weir::control {
namespace {

/// In the order of Fault.
constexpr std::array fault_codes{ErrorCode::failed, ErrorCode::invalid_params, ErrorCode::not_found, ErrorCode::denied};

std::string envelope(std::string_view id, WriteJson write_members) {
  std::string text;
  text.reserve(55);  // Holds the response to an edit, of which a batch may have 100,000.
  append_json(text, [&](JsonWriter& json) {
    json.object([&] {
      json.key("jsonrpc").raw(R"("2.0")");
      if (!id.empty()) json.key("id").raw(id);
      write_members(json);
    });
  });
  return text;
}

std::string error_envelope(std::string_view id, ErrorCode code, std::string_view message, Value data) {
  Value error = Value::map({{"code", static_cast<int>(code)}, {"message", message}});
  if (!data.is_null()) error.add("data", std::move(data));
  return envelope(id, [&](JsonWriter& json) { json.key("error").value(error); });
}

bool is_text(const Value& value) { return value.type == Value::Type::text; }
bool is_valid_id(const Value& id) { return id.is_null() || is_text(id) || id.type == Value::Type::number; }

}  // namespace

ErrorCode code_of(Fault fault) { return fault_codes.at(static_cast<size_t>(fault)); }

std::string request_line(std::string_view method, const Value& params, std::string_view id) {
  const auto write_members = [&](JsonWriter& json) {
    json.key("method").text(method);
    if (!params.is_null()) json.key("params").value(params);
  };
  return envelope(id, write_members) + '\n';
}

std::string request_line(std::string_view method, WriteJson write_params) {
  const auto write_members = [&](JsonWriter& json) {
    json.key("method").text(method);
    write_params(json.key("params"));
  };
  return envelope("1", write_members) + '\n';
}

const char* flaw_in_request(const Value& request) {
  const Value& version = field_of(request, "jsonrpc");
  if (!request.is_map()) return "a request is an object";
  if (!is_text(version) || version.text != "2.0") return R"(a request needs "jsonrpc": "2.0")";
  if (!is_text(field_of(request, "method"))) return R"(a request needs a "method", which is a string)";
  if (!is_valid_id(field_of(request, "id"))) return R"("id" is a string or a number)";
  return field_of(request, "params").is_scalar() ? R"("params" is an object)" : nullptr;
}

std::string id_of_request(const Value& request) {
  const Value& id = field_of(request, "id");
  if (id.type == Value::Type::number) return id.text;
  return is_text(id) ? to_json(id) : "null";
}

std::string result_response(std::string_view id, const Value& result) {
  return envelope(id, [&](JsonWriter& json) { json.key("result").value(result); });
}

std::string result_response(std::string_view id, WriteJson write_result) {
  return envelope(id, [&](JsonWriter& json) { write_result(json.key("result")); });
}

std::string error_response(std::string_view id, ErrorCode code, std::string_view message) {
  return error_envelope(id, code, message, {});
}

std::string error_response(std::string_view id, const Error& error) {
  const auto [line, column] = error.where;
  const Value data = Value::map({{"file", error.file}, {"line", line}, {"column", column}, {"cause", error.message}});
  return error_envelope(id, code_of(error.fault), error.text(), line != 0 ? data : Value{});
}

Result<Value> result_in_response(Value response, std::string_view server) {
  const Value& reported = field_of(response, "error");
  if (reported.is_null()) {
    Value* result = response.find("result");
    if (result == nullptr) return fail("{}'s answer is not JSON-RPC", server);
    result->key.clear();
    return std::move(*result);
  }
  Error error{text_at(reported, "message")};
  for (const Fault fault : {Fault::bad_input, Fault::not_found, Fault::denied}) {
    if (text_at(reported, "code") == std::to_string(static_cast<int>(code_of(fault)))) error.fault = fault;
  }
  if (const Value& data = field_of(reported, "data"); data.find("cause") != nullptr) {
    const auto place = [&](const char* key) { return static_cast<uint32_t>(std::min(number_at(data, key), 0x1p31)); };
    error = {text_at(data, "cause"), error.fault, {place("line"), place("column")}, text_at(data, "file")};
  }
  return Failure{std::move(error)};
}

}  // namespace weir::control
