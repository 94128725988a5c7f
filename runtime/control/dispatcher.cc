#include "runtime/control/dispatcher.hpp"

#include <weir/quantity.hpp>
#include <weir/text.hpp>

#include "runtime/base/json.hpp"

namespace weir::control {
namespace {

constexpr size_t max_batch_answer_bytes = size_t{64} << 20U;

Value response(const Value& id, std::string_view outcome, Value content) {
  Value message = Value::map({{"jsonrpc", "2.0"}, {"id", id}});
  message.add(outcome, std::move(content));
  return message;
}

Value refusal(const Value& id, ErrorCode code, const std::string& message) {
  return response(id, "error", Value::map({{"code", static_cast<int>(code)}, {"message", message}}));
}

Value refusal(const Value& id, const Error& error) {
  const auto* const row =
      std::find_if(fault_codes.begin(), fault_codes.end(), [&](const auto& each) { return each.first == error.fault; });
  Value message = refusal(id, row->second, error.text());
  if (error.where.line != 0) {
    message.find("error")->add("data", Value::map({{"file", error.file},
                                                   {"line", error.where.line},
                                                   {"column", error.where.column},
                                                   {"cause", error.message}}));
  }
  return message;
}

Value unknown_method(const Value& id, const std::string& name) {
  std::vector<std::string> known;
  for (const Method& method : methods()) known.emplace_back(method.name);
  return refusal(id, ErrorCode::unknown_method, "unknown method " + in_quotes(name) + suggestion(name, known));
}

bool is_text(const Value* value) { return value != nullptr && value->type == Value::Type::text; }
bool is_valid_id(const Value& id) { return id.is_null() || is_text(&id) || id.type == Value::Type::number; }

/// Null if `request` is well formed.
const char* flaw_in(const Value& request) {
  const Value* version = request.find("jsonrpc");
  const Value* id = request.find("id");
  const Value* params = request.find("params");
  if (!request.is_map()) return "a request is an object";
  if (!is_text(version) || version->text != "2.0") return R"(a request needs "jsonrpc": "2.0")";
  if (!is_text(request.find("method"))) return R"(a request needs a "method", which is a string)";
  if (id != nullptr && !is_valid_id(*id)) return R"("id" is a string or a number)";
  if (params != nullptr && params->is_scalar()) return R"("params" is an object)";
  return nullptr;
}

/// Takes as long wherever the two differ.
bool is_same_secret(std::string_view secret, std::string_view guess) {
  if (secret.empty() || secret.size() != guess.size()) return false;
  unsigned difference = 0;
  for (size_t index = 0; index < secret.size(); ++index)
    difference |= static_cast<uint8_t>(secret[index] ^ guess[index]);
  return difference == 0;
}

}  // namespace

Dispatcher::Dispatcher(Runtime& runtime, std::string token, Log log)
    : runtime_{runtime}, token_{std::move(token)}, log_{std::move(log)}, owner_{::geteuid()} {
  if (!log_) log_ = [](const std::string& /*line*/) {};
}

const Allowance& Dispatcher::allowance_of(const Peer& peer) const {
  return is_owner(peer) ? owners_allowance : guests_allowance;
}

Answer Dispatcher::refuse_long_line(const Peer& peer) const {
  const std::string limit = to_text(Bytes{allowance_of(peer).line_bytes});
  return {to_json(refusal({}, ErrorCode::invalid_request, "the line is longer than " + limit)) + '\n'};
}

Answer Dispatcher::answer(std::string_view line, const Peer& peer) const {
  Answer answer;
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return answer;
  Result<Value> message = parse_json(line);
  if (!message) {
    answer.line = to_json(refusal({}, ErrorCode::parse_error, message.error().text()));
  } else if (message->is_list()) {
    answer.line = answer_batch(*message, peer);
  } else if (const Value reply = answer_request(*message, peer, &answer.passed); !reply.is_null()) {
    answer.line = to_json(reply);
  }
  if (answer.line.empty()) return {};
  answer.line += '\n';
  return answer;
}

std::string Dispatcher::answer_batch(Value& batch, const Peer& peer) const {
  const size_t most = allowance_of(peer).batch_calls;
  if (batch.items.empty() || batch.items.size() > most) {
    return to_json(refusal({}, ErrorCode::invalid_request, "a batch has 1 to " + std::to_string(most) + " calls"));
  }
  std::string replies;
  for (Value& request : batch.items) {
    const Value* id = request.find("id");
    const Value reply = replies.size() > max_batch_answer_bytes && id != nullptr
                            ? refusal(*id, ErrorCode::failed, "not called: the batch's answer is over 64 MiB already")
                            : answer_request(request, peer, nullptr);
    if (!reply.is_null()) replies += (replies.empty() ? '[' : ',') + to_json(reply);
  }
  if (!replies.empty()) replies += ']';
  return replies;
}

Value Dispatcher::answer_request(Value& request, const Peer& peer, Descriptor* passed) const {
  const Value* id = request.find("id");
  if (const char* flaw = flaw_in(request)) {
    return refusal(id != nullptr && is_valid_id(*id) ? *id : Value{}, ErrorCode::invalid_request, flaw);
  }
  const std::string& name = request.find("method")->text;
  const auto method =
      std::find_if(methods().begin(), methods().end(), [&](const Method& each) { return each.name == name; });
  if (method == methods().end()) return id == nullptr ? Value{} : unknown_method(*id, name);

  Value* params = request.find("params");
  try {
    Result<Value> result = call(*method, params == nullptr ? Value{} : std::move(*params), peer, passed);
    if (id == nullptr) return {};
    return result ? response(*id, "result", std::move(*result)) : refusal(*id, result.error());
  } catch (const std::exception& error) {
    // One call that runs out of memory must not take every stack with it.
    const std::string message = name + " failed: " + printable(error.what());
    log_(message);
    return id == nullptr ? Value{} : refusal(*id, ErrorCode::internal, message);
  }
}

Result<Value> Dispatcher::call(const Method& method, Value params, Peer peer, Descriptor* passed) const {
  if (params.is_list() && params.items.empty()) params = {};
  if (const Value* token = params.find("token")) {
    peer.has_token = is_same_secret(token_, token->text);
    peer.sponsor = runtime_.sponsor_of(token->text);
  }
  params.erase("token");
  if (peer.needs_token && !is_owner(peer) && !peer.has_token && peer.sponsor == nullptr) {
    return fail("permission denied: this socket is for the programs under `weir run`", Fault::denied);
  }
  if (method.access == Access::owner && !is_owner(peer)) {
    return fail("permission denied: only the daemon's user or root may " + std::string{method.name}, Fault::denied);
  }
  if (method.access == Access::client && !is_owner(peer) && !token_.empty() && !peer.has_token) {
    return fail("permission denied: this runtime serves another `weir run`", Fault::denied);
  }
  Call details{.runtime = runtime_, .log = log_, .peer = peer, .params = params};
  Result<Value> result = method.answer(details);
  if (result && details.passed) {
    if (passed == nullptr) return fail(std::string{method.name} + " passes a descriptor, so it cannot be in a batch");
    *passed = std::move(details.passed);
  }
  return result;
}

}  // namespace weir::control
