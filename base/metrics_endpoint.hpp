// Answers `GET /metrics` from a thread of its own, which sleeps until somebody connects.
#pragma once

#include <functional>
#include <memory>
#include <thread>
#include <weir/result.hpp>

#include "base/descriptor.hpp"

namespace weir::metrics {

class Endpoint {
 public:
  /// Returns the page. It is called in the endpoint's thread.
  using Render = std::function<Result<std::string>()>;

  /// `address` is `PORT`, which means loopback, or `HOST:PORT`. Port 0 takes any that is free.
  static Result<std::unique_ptr<Endpoint>> start(const std::string& address, Render render);
  ~Endpoint();

  /// `http://HOST:PORT/metrics`.
  [[nodiscard]] const std::string& url() const { return url_; }

 private:
  Endpoint() = default;
  void serve() const;

  Render render_;
  std::string url_;
  Descriptor listener_;
  Descriptor stop_event_;
  std::thread thread_;
};

}  // namespace weir::metrics
