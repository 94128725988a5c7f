#include <fmt/core.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <weir/module.hpp>
#include <weir/stack_environment.hpp>
#include <weir/text.hpp>

namespace weir::labmods {

/// The driver of its own stack. The other stack replies while holding its own turn, and taking this stack's turn then
/// could deadlock. So replies are put in a list, which `poll` drains.
struct Link {
  static constexpr auto name = "link";
  static constexpr auto help = "Goes on into another mounted stack, so that two mounts reach the same data";
  static constexpr auto takes = Kind::any;
  static constexpr auto role = Role::driver;

  struct Options {
    Located<std::string> to;
    std::optional<std::string> at;

    static constexpr auto fields =
        std::tuple{required_field("to", &Options::to, "The name of a stack that was mounted before this one"),
                   field("at", &Options::at, "The id of the module there that requests go to; left out, its first")};
  };

  struct Scratch {
    Link* link;
    Request* request;
  };

  static Result<> configure(const Options& wanted, Setup& setup) {
    const auto& [to, where] = wanted.to;
    if (to.starts_with("fs::/")) setup.holds_files();
    if (to.starts_with("fs::/") || to.starts_with("kv::/")) return {};
    return bad_input(where,
                     fmt::format("{} is not the name of a file or key-value stack, such as kv::/lab", in_quotes(to)));
  }

  Result<> start(Executor& given) {
    executor = &given;
    port = WEIR_TRY(given.environment().enter(options.to.value, options.at.value_or("")));
    doorbell = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return doorbell >= 0 ? Result<>{} : system_failure("cannot make a link");
  }
  void stop() {
    port.reset();
    ::close(doorbell);
  }

  Verdict submit(Request& request, Context& context) {
    if (request.asks_permission) return done(-EOPNOTSUPP);
    auto& scratch = context.scratch<Scratch>() = {this, &request};
    Request sent = request;
    // The other stack's `forget` hooks are not called when these buffers are unmapped.
    sent.buffers = {};
    ++in_flight;
    expect_poll();
    port->send_for(request, sent, on_reply, &scratch);
    executor->poll_until_idle(doorbell);
    return hold();
  }

  static void on_reply(void* argument, const Request& ended) {
    const auto [link, request] = *static_cast<Scratch*>(argument);
    const std::lock_guard lock{link->mutex};
    link->answers.emplace_back(request, ended.result);
    if (!link->is_about_to_look && !std::exchange(link->has_rung, true)) ::eventfd_write(link->doorbell, 1);
  }

  /// Notes that `poll` will run soon, so a reply that arrives first need not signal the eventfd.
  void expect_poll() {
    const std::lock_guard lock{mutex};
    is_about_to_look = true;
  }

  bool poll() {
    const std::lock_guard lock{mutex};
    is_about_to_look = false;
    if (eventfd_t rings = 0; std::exchange(has_rung, false)) ::eventfd_read(doorbell, &rings);
    for (const auto& [request, result] : answers) executor->release(*request, done(result));
    in_flight -= answers.size();
    answers.clear();
    return in_flight > 0;
  }

  Options options;
  Executor* executor = nullptr;
  std::unique_ptr<LocalPort> port;
  size_t in_flight = 0;
  int doorbell = -1;

  std::mutex mutex;
  std::vector<std::pair<Request*, int64_t>> answers;
  bool is_about_to_look = false;
  bool has_rung = false;
};

}  // namespace weir::labmods

WEIR_MODULE(weir::labmods::Link)
