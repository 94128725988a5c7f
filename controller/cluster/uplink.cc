#include "controller/cluster/uplink.hpp"

#include <algorithm>

#include "base/fields.hpp"
#include "base/json_rpc.hpp"
#include "base/messages.hpp"
#include "base/random.hpp"

namespace weir::controller {
namespace {

/// A controller calls at once, and then at least every second. A silent controller is frozen, or cut off.
constexpr Duration first_timeout = 1500ms;
constexpr Duration silence_timeout = 2s;

/// A controller sets rates and rules. It cannot mount a stack or load a module.
constexpr std::array<std::string_view, 4> allowed_methods{"stage_info", "collect", "set_overlay", "clear_overlay"};

}  // namespace

std::string hello_line(const std::string& name, const std::string& instance) {
  const Value params = Value::map({{"version", link_version}, {"name", name}, {"instance", instance}});
  return control::request_line("hello", params, "");
}

Result<std::unique_ptr<Uplink>> Uplink::start(Options options) {
  std::unique_ptr<Uplink> link{new Uplink{std::move(options)}};
  link->tls_ = WEIR_TRY(Tls::load_if_given(link->options_.certificates));
  if (link->options_.controller) {
    link->address_ = WEIR_TRY(HostPort::parse(*link->options_.controller));
    WEIR_TRY(check_privacy(*link->address_, link->tls_.has_value()));
  } else {
    link->etcd_ = WEIR_TRY(Etcd::create(link->loop_, link->options_.etcd));
  }
  link->instance_ = random_text(16);
  link->thread_ = std::thread{[self = link.get()] {
    self->find_controller();
    self->loop_.run();
  }};
  return link;
}

Uplink::~Uplink() {
  loop_.stop();
  if (thread_.joinable()) thread_.join();
}

void Uplink::find_controller() {
  if (address_) return dial(*address_);
  etcd_->get("leader", [this](const Result<Value>& record) {
    if (!record) return reconnect_later(record.error().message);
    const Result<HostPort> address = HostPort::parse(text_at(parse_json(record->text).value_or(Value{}), "address"));
    address ? dial(*address) : reconnect_later("etcd knows of no leader");
  });
}

void Uplink::dial(const HostPort& address) {
  peer_ = fmt::format("the controller at {}", printable(address.text()));
  connection_ = loop_.connect(address, tls_);
  connection_->on_line = [this](std::string_view line) { answer(line); };
  connection_->on_close = [this](const std::string& reason, std::string_view /*rest*/) {
    reconnect_later(fmt::format("{}: {}", peer_, reason));
  };
  connection_->send(hello_line(options_.name, instance_));
  deadline_ = Loop::now() + first_timeout;
  check_deadline(attempt_);
}

void Uplink::answer(std::string_view line) {
  // If this daemon was stopped, the line may be an overlay whose rates have since been lent to other nodes.
  if (Loop::now() >= deadline_) return reconnect_later(fmt::format("{} is silent", peer_));
  deadline_ = Loop::now() + silence_timeout;
  const Value request = parse_json(line).value_or(Value{});
  if (std::ranges::count(allowed_methods, text_at(request, "method")) == 0) {
    const std::string& problem = text_at(field_of(request, "error"), "message");
    return reconnect_later(
        fmt::format("{}: {}", peer_, problem.empty() ? "it asked for what a controller may not" : printable(problem)));
  }
  if (!connected_at_) {
    connected_at_ = Loop::now();
    last_failure_.clear();
    options_.log(fmt::format("connected to {}", peer_));
  }
  connection_->send(options_.call(std::string{line}));
}

void Uplink::check_deadline(uint64_t attempt) {
  if (attempt != attempt_) return;
  if (Loop::now() >= deadline_) return reconnect_later(fmt::format("{} is silent", peer_));
  loop_.after(deadline_ - Loop::now(), [this, attempt] { check_deadline(attempt); });
}

void Uplink::reconnect_later(const std::string& reason) {
  if (std::exchange(last_failure_, reason) != reason) options_.log(fmt::format("{}; trying again", reason));
  if (connection_) std::exchange(connection_, nullptr)->close();
  const Duration lasted = connected_at_ ? Loop::now() - *connected_at_ : 0s;
  connected_at_.reset();
  ++attempt_;
  loop_.after(backoff_.next(lasted, random_number()), [this] { find_controller(); });
}

}  // namespace weir::controller
