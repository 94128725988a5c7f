// One thread's timers, signals and connections. Only its source file sees Asio, which is slow to compile.
#pragma once

#include <functional>
#include <weir/units.hpp>

#include "base/descriptor.hpp"
#include "base/host_port.hpp"
#include "controller/cluster/tls.hpp"

namespace weir::controller {

/// Carries lines. It stays open until either end closes it or the loop ends. No handler runs inside `send`.
class Connection {
 public:
  virtual ~Connection() = default;
  /// `text` includes its newline. A peer that leaves too much unread is disconnected.
  virtual void send(std::string_view text) = 0;
  /// No handler is called afterwards.
  virtual void close() = 0;
  /// The name in the peer's certificate, or empty.
  [[nodiscard]] virtual std::string certified_name() const = 0;

  /// A longer line ends the connection. The default has room for the counters of a stack with the most channels.
  size_t longest_line = size_t{32} << 20U;
  /// Stops reading while an answer is unsent, so that a peer which does not read costs little memory.
  bool has_backpressure = false;
  std::function<void(std::string_view line)> on_line;
  /// `rest` is what came after the last newline.
  std::function<void(const std::string& reason, std::string_view rest)> on_close;
};

class Loop {
 public:
  Loop();
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  static Instant now() { return std::chrono::steady_clock::now(); }

  void run();
  /// These two may be called from any thread.
  void stop();
  void post(std::function<void()> work);

  void after(Duration delay, std::function<void()> work);
  /// Unblocks the signal in this thread.
  void on_signal(int signal, const std::function<void()>& work);

  /// Without TLS, only loopback is allowed. Returns the bound address, since port 0 takes any free port.
  Result<HostPort> listen(const HostPort& address, const std::function<void(Descriptor socket)>& accept, bool has_tls);
  void accept_from(Descriptor listener, const std::function<void(Descriptor socket)>& accept);
  /// With TLS, this end is the server.
  std::shared_ptr<Connection> adopt(Descriptor socket, const std::optional<Tls>& tls = {});
  /// A failure comes through `on_close`.
  std::shared_ptr<Connection> connect(const HostPort& address, const std::optional<Tls>& tls);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// Fails unless the address is loopback or there is TLS.
Result<> check_privacy(const HostPort& address, bool has_tls);

}  // namespace weir::controller
