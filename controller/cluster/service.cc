#include "controller/cluster/service.hpp"

#include <sys/socket.h>

#include <weir/quantity.hpp>

#include "base/fields.hpp"
#include "base/json_rpc.hpp"
#include "base/messages.hpp"
#include "base/names.hpp"
#include "base/random.hpp"
#include "base/unix_socket.hpp"
#include "base/yaml.hpp"
#include "controller/device/calibration.hpp"
#include "controller/policy/admission.hpp"
#include "controller/policy/policy_file.hpp"

namespace weir::controller {
namespace {

/// Time for the last messages to be sent before the loop stops.
constexpr Duration shutdown_delay = 50ms;
constexpr size_t longest_call = 4096;
constexpr size_t most_callers = 128;

}  // namespace

Result<> calibrate_shares(Policies& policies, const Policies& earlier, const Nodes::Log& log) {
  for (Share& share : policies.shares) {
    if (!share.written_capacity.calibrates) continue;
    const auto known = std::ranges::find_if(earlier.shares, [&](const Share& other) {
      return other.written_capacity.calibrates && other.stack.value == share.stack.value &&
             other.calibrate_in == share.calibrate_in;
    });
    if (known != earlier.shares.end()) {
      share.capacity = known->capacity;
      continue;
    }
    const std::string directory = share.calibrate_in.value_or(parse_mount_name(share.stack.value)->path);
    log(fmt::format("calibrating {}", in_quotes(directory)));
    const Result<Calibration> measured = calibrate({.directory = directory, .warn = log});
    if (!measured)
      return bad_input(share.written_capacity.where, "{}; `calibrate_in` names another directory",
                       measured.error().message);
    share.capacity[all_bytes] = measured->cost.read.bandwidth.per_second;
    log(fmt::format("the capacity of {} is {}/s", in_quotes(share.name.value),
                    rounded_bytes(share.capacity[all_bytes])));
  }
  return check_admission(policies);
}

Result<std::unique_ptr<Service>> Service::create(ServiceOptions options, std::optional<Policies> policies) {
  std::unique_ptr<Service> service{new Service{std::move(options)}};
  WEIR_TRY(service->start(std::move(policies)));
  return service;
}

Service::~Service() {
  if (!socket_path_.empty()) ::unlink(socket_path_.c_str());
}

Result<> Service::start(std::optional<Policies> policies) {
  if (options_.directory && options_.etcd.urls.empty() &&
      connect_to(*options_.directory / controller_socket_name, {})) {
    return fail("a controller already runs at {}; `weir reload` makes it read its file again",
                printable(options_.directory->native()));
  }
  owner_ = host_name() + '-' + random_text(8);
  const std::string text = policies ? "" : WEIR_TRY(read_document(options_.file));
  policies_ = policies ? std::move(*policies) : WEIR_TRY(read(text, options_.file));
  for (const std::string& directory : options_.local_nodes) nodes_.add_local(directory);
  if (options_.listen) {
    const std::optional<Tls> tls = WEIR_TRY(Tls::load_if_given(options_.certificates));
    const HostPort wanted = WEIR_TRY(HostPort::parse(*options_.listen));
    address_ = WEIR_TRY(nodes_.listen(wanted, tls));
    options_.log(fmt::format("listening for daemons at {}", printable(address_->text())));
  }
  if (options_.etcd.urls.empty()) {
    lead(new_term());
  } else {
    WEIR_TRY(join_election(text));
  }
  if (options_.directory) open_socket();
  return {};
}

Result<> Service::join_election(const std::string& text) {
  if (!address_) return bad_input({}, "--etcd needs --listen, so that daemons have an address to find");
  HostPort address = options_.advertise ? WEIR_TRY(HostPort::parse(*options_.advertise)) : *address_;
  if (address.host == "0.0.0.0" || address.host == "::") address.host = host_name();
  const auto on_leadership_lost = [this] {
    options_.log("no longer the leader");
    nodes_.serve(nullptr);
    controller_.reset();
  };
  const auto on_policies = [this](const std::string& stored) {
    Result<Policies> policies = read(stored, fmt::format("etcd:{}/policies", options_.etcd.prefix));
    if (!policies) return options_.log(fmt::format("{}; keeping the old policies", policies.error().text()));
    if (policies->document == policies_.document) return;
    options_.log("taking the policies that etcd holds; `weir reload` replaces them with a controller's file");
    adopt(std::move(*policies));
  };
  Etcd etcd = WEIR_TRY(Etcd::create(loop_, options_.etcd));
  election_.emplace(
      loop_, std::move(etcd), owner_, address, text,
      Election::Events{[this](uint64_t term) { lead(term); }, on_leadership_lost, on_policies, options_.log});
  return {};
}

void Service::lead(uint64_t term) {
  options_.log(fmt::format("leading, in term {}", term));
  controller_.emplace(policies_, Controller::Settings{owner_, term, options_.log});
  nodes_.serve(&*controller_, [this] { return !election_ || election_->leads(); });
}

Result<Policies> Service::read(const std::string& text, const std::string& file) {
  const Value document = WEIR_TRY(in_file(file, parse_yaml(text)));
  Policies policies = WEIR_TRY(in_file(file, read_policies(document)));
  WEIR_TRY(in_file(file, calibrate_shares(policies, policies_, options_.log)));
  for (Error& warning : policies.warnings) {
    warning.file = file;
    if (policies.document != policies_.document) options_.log(warning.text_as_warning());
  }
  return policies;
}

void Service::adopt(Policies policies) {
  policies_ = std::move(policies);
  if (controller_ && !is_stopping_) controller_->set_policies(policies_, Loop::now());
  nodes_.advance();
}

void Service::reload(const std::function<void(Result<>)>& done) {
  const auto end = [this, done](const Result<>& result) {
    options_.log(result ? fmt::format("reloaded {}", printable(options_.file))
                        : fmt::format("{}; keeping the old policies", result.error().text()));
    done(result);
  };
  const Result<std::string> text = read_document(options_.file);
  Result<Policies> policies = text.and_then([&](const std::string& each) { return read(each, options_.file); });
  if (!policies) return end(Failure{policies.error()});
  const auto take = [this, end, policies = std::move(*policies)](const Result<>& stored) {
    if (stored) adopt(policies);
    end(stored);
  };
  election_ ? election_->store_policies(*text, take) : take({});
}

void Service::stop() {
  if (std::exchange(is_stopping_, true)) return;
  const auto leave = [this] { loop_.after(shutdown_delay, [this] { loop_.stop(); }); };
  // A standby is about to take over. Until it does, the stacks should keep the last rates.
  if (election_) return election_->withdraw(leave);
  controller_->resign(Loop::now());
  leave();
}

Value Service::status() {
  Value status = controller_ ? controller_->status() : Value::map();
  status.set("role", controller_ ? "leader" : "standby");
  if (election_) status.set("leader", election_->leader());
  if (address_) status.set("address", address_->text());
  return status;
}

void Service::open_socket() {
  const std::filesystem::path path = *options_.directory / controller_socket_name;
  Result<Descriptor> listener = connect_to(path, {}) ? fail("another controller answers there") : listen_at(path);
  if (!listener) {
    return options_.log(fmt::format("`weir status` will not find this controller in {}: {}",
                                    printable(options_.directory->native()), listener.error().message));
  }
  socket_path_ = path;
  loop_.accept_from(std::move(*listener), [this](Descriptor socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    const bool is_trusted = ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                            (peer.uid == 0 || peer.uid == ::geteuid());
    const std::shared_ptr<Connection> connection = loop_.adopt(std::move(socket));
    connection->longest_line = longest_call;
    connection->has_backpressure = true;
    // Anybody may connect, so the oldest connection is closed when there are too many.
    std::erase_if(callers_, [](const auto& caller) { return caller.expired(); });
    if (callers_.size() == most_callers) {
      callers_.front().lock()->close();
      callers_.pop_front();
    }
    callers_.push_back(connection);
    connection->on_line = [this, is_trusted, weak = std::weak_ptr{connection}](std::string_view line) {
      answer(weak.lock(), line, is_trusted);
    };
  });
}

void Service::answer(const std::shared_ptr<Connection>& connection, std::string_view line, bool is_trusted) {
  const Value request = parse_json(line.substr(0, longest_call)).value_or(Value{});
  const auto reply = [connection, id = control::id_of_request(request)](const Result<Value>& result) {
    if (result) return connection->send(control::result_response(id, *result) + '\n');
    connection->send(control::error_response(id, control::code_of(result.error().fault), result.error().text()) + '\n');
  };
  const std::string& method = text_at(request, "method");
  if (method == "status") return reply(status());
  if (method != "reload") return reply(fail("a controller has the methods status and reload", Fault::not_found));
  if (!is_trusted)
    return reply(fail("permission denied: only the controller's user and root may reload", Fault::denied));
  reload([this, reply](const Result<>& result) {
    reply(result.map([&] { return Value::map({{"file", options_.file}}); }));
  });
}

}  // namespace weir::controller
