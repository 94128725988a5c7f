#include "controller/cluster/nodes.hpp"

#include "base/directory.hpp"
#include "base/fields.hpp"
#include "base/json_rpc.hpp"
#include "base/messages.hpp"
#include "base/unix_socket.hpp"
#include "controller/cluster/uplink.hpp"

namespace weir::controller {
namespace {

constexpr Duration retry_interval = 100ms;
constexpr Duration hello_timeout = 5s;
constexpr size_t longest_hello_bytes = 4096;
/// The least time between two logged problems, since a refused node dials five times a second.
constexpr Duration problem_interval = 10s;

void refuse(Connection& connection, const std::string& reason) {
  connection.send(control::error_response("null", control::ErrorCode::failed, reason) + '\n');
  connection.close();
}

}  // namespace

void Nodes::serve(Controller* controller, std::function<bool()> may_act) {
  for (auto& [identity, attached] : std::exchange(attached_, {})) {
    attached.connection->close();
    attached.on_lost();
  }
  controller_ = controller;
  may_act_ = std::move(may_act);
}

void Nodes::advance() {
  if (controller_ == nullptr) return;
  const Instant due = may_act_() ? controller_->advance(Loop::now()) : Loop::now() + retry_interval;
  if (due >= alarm_at_) return;
  alarm_at_ = due;
  loop_.after(due - Loop::now(), [this, due] {
    if (alarm_at_ != due) return;
    alarm_at_ = Instant::max();
    advance();
  });
}

void Nodes::add_local(const std::filesystem::path& directory) {
  loop_.post([this, directory] { connect_local(directory, false); });
}

void Nodes::connect_local(const std::filesystem::path& directory, bool has_reported) {
  const auto retry = [this, directory](bool is_quiet) {
    loop_.after(retry_interval, [this, directory, is_quiet] { connect_local(directory, is_quiet); });
  };
  if (controller_ == nullptr) return retry(has_reported);
  Result<Descriptor> socket = connect_to(directory / socket_name, {});
  if (socket) return attach(loop_.adopt(std::move(*socket)), directory, directory, [retry] { retry(true); });
  if (!has_reported) log_(fmt::format("no daemon answers at {} yet", printable(directory.native())));
  retry(true);
}

Result<HostPort> Nodes::listen(const HostPort& address, const std::optional<Tls>& tls) {
  const auto accept = [this, tls](Descriptor socket) {
    pending_sockets_.push_back(std::move(socket));
    if (pending_sockets_.size() == 1) loop_.post([this, tls] { accept_latest(tls); });
  };
  return loop_.listen(address, accept, tls.has_value());
}

/// All nodes dial a new leader at once, and each gives up after a timeout. Accepting them together, or oldest first,
/// would spend every handshake on a node about to give up. So each turn of the loop accepts one: the latest.
void Nodes::accept_latest(const std::optional<Tls>& tls) {
  while (!pending_sockets_.empty() && has_stopped_sending(pending_sockets_.front().get())) pending_sockets_.pop_front();
  if (pending_sockets_.empty()) return;
  const std::shared_ptr<Connection> connection = loop_.adopt(std::move(pending_sockets_.back()), tls);
  pending_sockets_.pop_back();
  if (!pending_sockets_.empty()) loop_.post([this, tls] { accept_latest(tls); });

  const size_t longest_answer = std::exchange(connection->longest_line, longest_hello_bytes);
  const auto has_sent_hello = std::make_shared<bool>(false);
  connection->on_line = [this, has_sent_hello, longest_answer,
                         weak = std::weak_ptr{connection}](std::string_view line) {
    // Posted, since accept_hello replaces this running handler. A daemon sends nothing more until it is asked.
    if (std::exchange(*has_sent_hello, true)) return;
    loop_.post([this, own = weak.lock(), longest_answer, text = std::string{line}] {
      own->longest_line = longest_answer;
      accept_hello(own, text);
    });
  };
  connection->on_close = [this, has_tls = tls.has_value()](const std::string& reason, std::string_view /*rest*/) {
    report_problem(fmt::format("a node could not join: {}{}", reason,
                               has_tls ? "; has it --certificates from the same authority?" : ""));
  };
  loop_.after(hello_timeout, [has_sent_hello, weak = std::weak_ptr{connection}] {
    if (const auto open = weak.lock(); open && !*has_sent_hello) open->close();
  });
}

void Nodes::accept_hello(const std::shared_ptr<Connection>& connection, std::string_view line) {
  const Value hello = field_of(parse_json(line).value_or(Value{}), "params");
  if (number_at(hello, "version") != link_version) {
    report_problem("a node could not join: it is no daemon of this version of Weir");
    return refuse(*connection, "it is another version of Weir");
  }
  if (controller_ == nullptr) return refuse(*connection, "it does not lead");
  const std::string certified = connection->certified_name();
  const std::string& name = text_at(hello, "name");
  attach(connection, certified + '/' + text_at(hello, "instance"), name.empty() ? certified : name, [] {});
}

void Nodes::attach(const std::shared_ptr<Connection>& connection, const std::string& identity, const std::string& name,
                   const std::function<void()>& on_lost) {
  if (const auto earlier = attached_.find(identity); earlier != attached_.end()) earlier->second.connection->close();
  attached_[identity] = {connection, on_lost};
  Node& node = controller_->connect(
      identity, name, [raw = connection.get()](const std::string& line) { raw->send(line); }, Loop::now());
  log_(fmt::format("the node {} has joined", in_quotes(name)));
  connection->on_line = [this, &node](std::string_view line) {
    controller_->receive(node, line, Loop::now());
    advance();
  };
  connection->on_close = [this, &node](const std::string& reason, std::string_view /*rest*/) {
    log_(fmt::format("the node {} has left: {}", in_quotes(node.name), reason));
    Controller::disconnect(node);
    attached_.extract(node.identity).mapped().on_lost();
  };
  advance();
}

void Nodes::report_problem(const std::string& message) {
  if (Loop::now() - reported_at_ < problem_interval) return;
  reported_at_ = Loop::now();
  log_(message);
}

}  // namespace weir::controller
