#include "runtime/control/dispatcher.hpp"

#include <deque>
#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/json_rpc.hpp"
#include "base/messages.hpp"
#include "runtime/control/params.hpp"

namespace weir::control {
namespace {

constexpr size_t max_batch_answer_bytes = size_t{64} << 20U;
/// Longer than a change may spend on draining, and shorter than a call's timeout.
constexpr Duration longest_deferral = 8s;
/// A value takes over 100 bytes, and a call's parameters are copied a few times. These leave room for a stack with the
/// most channels that it can have, and for a batch of the most calls.
constexpr JsonLimits json_limits{.values_in_item = 400'000, .values = 700'000};

/// For the runtime's user and root. The line has room for the largest stack file, however it is escaped.
constexpr RequestLimits owner_limits{.line_bytes = size_t{8} << 20U, .batch_calls = 100'000};
constexpr RequestLimits other_user_limits{.line_bytes = size_t{64} << 10U, .batch_calls = 16};

/// The response to a whole line, which has no id.
std::string refusal(ErrorCode code, std::string_view message) { return error_response("null", code, message); }

const Method* find_method(const Value& request) {
  const std::string_view name = text_at(request, "method");
  const auto method = std::ranges::lower_bound(methods(), name, {}, &Method::name);
  return method != methods().end() && method->name == name ? &*method : nullptr;
}

std::string unknown_method(const std::string& id, const std::string& name) {
  std::vector<std::string> known;
  for (const Method& method : methods()) known.emplace_back(method.name);
  return error_response(id, ErrorCode::unknown_method,
                        fmt::format("unknown method {}{}", in_quotes(name), suggestion(name, known)));
}

/// Compares in constant time.
bool is_same_secret(std::string_view secret, std::string_view guess) {
  if (secret.empty() || secret.size() != guess.size()) return false;
  unsigned difference = 0;
  for (size_t index = 0; index < secret.size(); ++index)
    difference |= static_cast<uint8_t>(secret[index] ^ guess[index]);
  return difference == 0;
}

}  // namespace

class Dispatcher::Exchange {
 public:
  Exchange(const Dispatcher& dispatcher, const Peer& peer, const LineSource& source)
      : dispatcher_{dispatcher}, peer_{peer}, source_{source} {}

  [[nodiscard]] bool is_deferred() const { return is_deferred_; }

  std::string answer(std::string_view line, Descriptor& passed) {
    // Edits do nothing until they are committed, so those that lead a batch need not wait for the rest to be read.
    bool is_leading = true;
    Result<Value> message = parse_json_items(
        line,
        [&](Value& request) {
          const Method* method = find_method(request);
          is_leading =
              is_leading && method != nullptr && method->access == Access::editor && replies_.size() < most_calls();
          if (is_leading) take(request, method, nullptr);
          return is_leading;
        },
        json_limits);
    if (!message) return refusal(ErrorCode::parse_error, message.error().text());
    if (message->is_list()) return answer_batch(message->items);
    take(*message, find_method(*message), &passed);
    commit();
    return std::move(replies_.front());
  }

 private:
  struct Edit {
    size_t reply;
    /// The request's id as JSON; empty for a notification.
    std::string id;
  };

  [[nodiscard]] size_t most_calls() const { return dispatcher_.limits_of(peer_).batch_calls; }

  std::string answer_batch(std::vector<Value>& requests) {
    size_t change_count = replies_.size();
    if (const size_t count = change_count + requests.size(); count == 0 || count > most_calls()) {
      return refusal(ErrorCode::invalid_request, fmt::format("a batch has 1 to {} calls", most_calls()));
    }
    const Method* irrevocable = nullptr;
    for (const Value& request : requests) {
      const Method* method = find_method(request);
      if (method != nullptr && method->access >= Access::owner) ++change_count;
      if (method != nullptr && method->access == Access::owner) irrevocable = method;
    }
    if (irrevocable != nullptr && change_count > 1) {
      return refusal(
          ErrorCode::invalid_request,
          fmt::format("{} cannot be undone, so it cannot share a batch with other changes", irrevocable->name));
    }
    is_batch_ = true;
    for (Value& request : requests) take(request, find_method(request), nullptr);
    commit();
    std::string all;
    for (const std::string& reply : replies_) {
      if (!reply.empty()) all.append(1, all.empty() ? '[' : ',').append(reply);
    }
    if (!all.empty()) all += ']';
    return all;
  }

  /// Carries out one request. A notification's reply stays empty. An edit's reply is replaced if the commit fails.
  void take(Value& request, const Method* method, Descriptor* passed) {
    std::string& reply = replies_.emplace_back();
    const std::string id = request.find("id") != nullptr ? id_of_request(request) : "";
    if (const char* flaw = flaw_in_request(request)) {
      reply = error_response(id_of_request(request), ErrorCode::invalid_request, flaw);
      return note_failure({flaw});
    }
    if (method == nullptr) {
      if (!id.empty()) reply = unknown_method(id, text_at(request, "method"));
      return note_failure({"unknown method"});
    }
    Value* params = request.find("params");
    is_deferred_ = is_deferred_ || waits_for_start(*method, params);
    if (is_deferred_) return note_failure({"deferred"});
    has_acted_ = has_acted_ || method->access == Access::owner;
    std::string written;
    Result<Value> result = guarded<Value>([&]() -> Result<Value> {
      if (answered_bytes_ > max_batch_answer_bytes)
        return fail("not called: the batch's answer is over 64 MiB already");
      return dispatcher_.call(*method, params == nullptr ? Value{} : std::move(*params), peer_, edits_, source_.socket,
                              passed, written);
    });
    if (!result) note_failure(result.error());
    is_deferred_ = edits_.has_met_change() && may_defer();
    if (!id.empty()) {
      const auto write_result = [&](JsonWriter& json) { written.empty() ? json.value(*result) : json.raw(written); };
      reply = result ? result_response(id, write_result) : error_response(id, result.error());
      answered_bytes_ += reply.size();
    }
    if (result && method->access == Access::editor) {
      pending_.push_back({replies_.size() - 1, id});
      last_edits_result_ = std::move(*result);
    }
  }

  [[nodiscard]] bool may_defer() const { return !has_acted_ && source_.waited < longest_deferral; }

  /// A program waits for its stack however long that takes to recover, and watches the runtime's heartbeat meanwhile.
  [[nodiscard]] bool waits_for_start(const Method& method, const Value* params) const {
    const Value* stack = params != nullptr ? params->find("stack") : nullptr;
    if (stack == nullptr || stack->text.empty() || method.access == Access::owner) return false;
    return (may_defer() || (method.access == Access::client && !is_batch_)) &&
           dispatcher_.runtime_.is_starting(stack->text);
  }

  void note_failure(const Error& error) {
    if (!failure_) failure_ = Error{fmt::format("call {} failed: {}", replies_.size(), error.text())};
  }

  /// A call that runs out of memory must not end the process, and with it every stack.
  template <class T, class Work>
  Result<T> guarded(Work work) {
    try {
      return work();
    } catch (const std::exception& error) {
      const std::string message = fmt::format("internal error: {}", printable(error.what()));
      dispatcher_.log_(message);
      return fail(message);
    }
  }

  void commit() {
    if (pending_.empty()) return;
    using Outcome = Transaction::Outcome;
    Result<Outcome> outcome = failure_ ? Failure{*failure_} : guarded<Outcome>([&] { return edits_.commit(); });
    if (!outcome && is_batch_) outcome.error().message.insert(0, "the batch changed nothing: ");
    if (!outcome) {
      for (const auto& [reply, id] : pending_) {
        if (!id.empty()) replies_[reply] = error_response(id, outcome.error());
      }
      return;
    }
    for (const std::string& stack : outcome->changed)
      dispatcher_.log_(fmt::format("changed {} for {}", stack, who(peer_)));
    const auto& [reply, id] = pending_.back();
    if (outcome->warnings.empty() || id.empty() || !items_at(last_edits_result_, "warnings").empty()) return;
    Value& warnings = last_edits_result_.set("warnings", Value::list());
    for (const Error& warning : outcome->warnings) warnings.items.emplace_back(warning.text_as_warning());
    replies_[reply] = result_response(id, last_edits_result_);
  }

  const Dispatcher& dispatcher_;
  const Peer& peer_;
  const LineSource& source_;
  bool is_deferred_ = false;
  /// A call has done something that cannot be repeated, so the line can no longer be deferred.
  bool has_acted_ = false;
  Transaction edits_{Moment::now()};
  bool is_batch_ = false;
  std::vector<std::string> replies_;
  size_t answered_bytes_ = 0;
  std::deque<Edit> pending_;
  Value last_edits_result_;
  std::optional<Error> failure_;
};

Dispatcher::Dispatcher(Runtime& runtime, std::string token, Log log, std::optional<uint32_t> admin_group)
    : runtime_{runtime},
      token_{std::move(token)},
      log_{std::move(log)},
      owner_{::geteuid()},
      admin_group_{admin_group} {
  if (!log_) log_ = [](const std::string& /*line*/) {};
}

bool Dispatcher::is_owner(const Peer& peer) const {
  if (peer.user == 0 || peer.user == owner_) return true;
  return admin_group_ && (peer.group == *admin_group_ || std::ranges::count(peer.other_groups, *admin_group_) > 0);
}

RequestLimits Dispatcher::limits_of(const Peer& peer) const {
  return is_owner(peer) ? owner_limits : other_user_limits;
}

void Dispatcher::compact_stacks(const Peer& peer) const {
  if (!is_owner(peer)) return;
  for (LiveStack* stack : runtime_.stacks({.user = owner_})) {
    if (!stack->is_changing()) stack->mounted().compact();
  }
}

Answer Dispatcher::refuse_long_line(const Peer& peer) const {
  const std::string limit = to_text(Bytes{limits_of(peer).line_bytes});
  return {refusal(ErrorCode::invalid_request, fmt::format("the line is longer than {}", limit)) + '\n'};
}

Answer Dispatcher::refuse_for_memory() {
  return {refusal(ErrorCode::failed, "too many long lines are arriving at once; send this one again later") + '\n'};
}

Answer Dispatcher::answer(std::string_view line, const Peer& peer, const LineSource& source) const {
  Answer answer;
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return answer;
  Exchange exchange{*this, peer, source};
  answer.line = exchange.answer(line, answer.passed);
  if (exchange.is_deferred()) return {.is_deferred = true};
  if (answer.line.empty()) return {};
  answer.line += '\n';
  return answer;
}

Result<Value> Dispatcher::call(const Method& method, Value params, Peer peer, Transaction& edits, int socket,
                               Descriptor* passed, std::string& written) const {
  peer.is_admin = is_owner(peer);
  if (params.is_list() && params.items.empty()) params = {};
  if (const Value* token = params.find("token")) {
    peer.has_token = is_same_secret(token_, token->text);
    peer.token_owner = runtime_.owner_of_token(token->text);
  }
  params.erase("token");
  if (peer.needs_token && !is_owner(peer) && !peer.has_token && peer.token_owner == nullptr) {
    return fail("permission denied: this socket is for the programs under `weir run`", Fault::denied);
  }
  if (method.access >= Access::owner && !is_owner(peer)) {
    const std::string others = admin_group_ ? ", root or its admin group" : " or root";
    return fail(Fault::denied, "permission denied: only the daemon's user{} may {}", others, method.name);
  }
  if (method.access == Access::client && !is_owner(peer) && !token_.empty() && !peer.has_token) {
    return fail("permission denied: this runtime serves another `weir run`", Fault::denied);
  }
  Call details{.runtime = runtime_, .log = log_, .peer = peer, .edits = edits, .params = params, .socket = socket};
  Result<Value> result = method.answer(details);
  written = std::move(details.written);
  if (result && details.passed) {
    if (passed == nullptr) return fail("{} passes a descriptor, so it cannot be in a batch", method.name);
    *passed = std::move(details.passed);
  }
  return result;
}

}  // namespace weir::control
