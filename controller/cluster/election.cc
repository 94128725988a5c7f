#include "controller/cluster/election.hpp"

#include "base/fields.hpp"
#include "base/json.hpp"

namespace weir::controller {
namespace {

/// The shortest time that etcd's lease can have, with etcd's default timeouts.
constexpr std::chrono::seconds etcd_lease_time = 2s;
constexpr Duration poll_interval = 200ms;

Value read(const std::string& key) { return Value::map({{"request_range", Value::map({{"key", key}})}}); }

Value write(const std::string& key, std::string_view text, const std::string& etcd_lease = "0") {
  return Value::map(
      {{"request_put", Value::map({{"key", key}, {"value", Etcd::encode(text)}, {"lease", etcd_lease}})}});
}

/// A key that is missing is at revision 0.
Value is_at(const std::string& key, const std::string& revision) {
  return Value::map({{"key", key}, {"target", "MOD"}, {"result", "EQUAL"}, {"mod_revision", revision}});
}

const Value& range_in(const Value& answer, size_t index) {
  const std::vector<Value>& responses = items_at(answer, "responses");
  return field_of(index < responses.size() ? responses[index] : answer, "response_range");
}

std::string revision_in(const Value& range) {
  const std::vector<Value>& entries = items_at(range, "kvs");
  return entries.empty() ? "0" : text_at(entries.front(), "mod_revision");
}

}  // namespace

uint64_t new_term(uint64_t earlier) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::max(earlier + 1, static_cast<uint64_t>(now / 1ms));
}

Election::Election(Loop& loop, Etcd etcd, const std::string& owner, const HostPort& address, std::string policies,
                   Events events)
    : loop_{loop},
      etcd_{std::move(etcd)},
      events_{std::move(events)},
      record_{to_json(Value::map({{"version", 1}, {"owner", owner}, {"address", address.text()}}))},
      own_policies_{std::move(policies)} {
  loop_.post([this] { poll(); });
}

void Election::call(const std::string& path, const Value& request, Step next) {
  asked_at_ = Loop::now();
  etcd_.call(path, request, [this, next](const Result<Value>& answer) {
    if (has_withdrawn_) return;
    const std::string failure = answer ? "" : answer.error().message;
    if (std::exchange(last_failure_, failure) != failure) events_.log(answer ? "etcd answers again" : failure);
    answer ? (this->*next)(*answer) : poll_later();
  });
}

void Election::poll_later(const Value& /*answer*/) {
  if (is_leader_ && !leads()) step_down();
  loop_.after(poll_interval, [this] { poll(); });
}

void Election::step_down() {
  if (std::exchange(is_leader_, false)) events_.on_leadership_lost();
}

void Election::poll() {
  if (has_withdrawn_) return;
  const Value reads = Value::list({read(etcd_.key("leader")), read(etcd_.key("term")), read(etcd_.key("policies"))});
  call("kv/txn", Value::map({{"success", reads}}), &Election::on_state);
}

void Election::on_state(const Value& answer) {
  const Value policies = Etcd::value_in(range_in(answer, 2));
  if (policies.is_null()) {
    const std::string key = etcd_.key("policies");
    return call("kv/txn",
                Value::map({{"compare", Value::list({is_at(key, "0")})},
                            {"success", Value::list({write(key, own_policies_)})}}),
                &Election::poll_later);
  }
  if (const std::string revision = revision_in(range_in(answer, 2));
      std::exchange(policies_revision_, revision) != revision) {
    events_.on_policies(policies.text);
  }

  const Value leader = Etcd::value_in(range_in(answer, 0));
  leader_ = text_at(parse_json(leader.text).value_or(Value{}), "address");
  if (leader.text != record_ || !leads()) step_down();
  if (is_leader_) return call("lease/keepalive", Value::map({{"ID", etcd_lease_}}), &Election::on_renewal);
  if (!leader.is_null()) return poll_later();

  term_ =
      new_term(static_cast<uint64_t>(number_at(Value::map({{"term", Etcd::value_in(range_in(answer, 1))}}), "term")));
  term_revision_ = revision_in(range_in(answer, 1));
  call("lease/grant", Value::map({{"TTL", etcd_lease_time.count()}}), &Election::on_etcd_lease);
}

void Election::on_etcd_lease(const Value& answer) {
  etcd_lease_ = text_at(answer, "ID");
  leads_until_ = asked_at_ + etcd_lease_time;
  const Value conditions = Value::list({is_at(etcd_.key("leader"), "0"), is_at(etcd_.key("term"), term_revision_)});
  const Value writes =
      Value::list({write(etcd_.key("leader"), record_, etcd_lease_), write(etcd_.key("term"), std::to_string(term_))});
  call("kv/txn", Value::map({{"compare", conditions}, {"success", writes}}), &Election::on_election_result);
}

void Election::on_election_result(const Value& answer) {
  is_leader_ = flag_at(answer, "succeeded");
  if (is_leader_) events_.on_elected(term_);
  poll_later();
}

void Election::on_renewal(const Value& answer) {
  if (number_at(field_of(answer, "result"), "TTL") > 0) leads_until_ = asked_at_ + etcd_lease_time;
  poll_later();
}

void Election::store_policies(const std::string& text, const std::function<void(Result<>)>& done) {
  etcd_.call("kv/txn", Value::map({{"success", Value::list({write(etcd_.key("policies"), text)})}}),
             [done](const Result<Value>& answer) { done(answer.map([](const Value& /*answer*/) {})); });
}

void Election::withdraw(const std::function<void()>& done) {
  has_withdrawn_ = true;
  if (!std::exchange(is_leader_, false)) return done();
  etcd_.call("lease/revoke", Value::map({{"ID", etcd_lease_}}), [done](const Result<Value>& /*answer*/) { done(); });
}

}  // namespace weir::controller
