// A client of etcd's JSON gateway.
#pragma once

#include <weir/value.hpp>

#include "controller/cluster/loop.hpp"

namespace weir::controller {

struct EtcdOptions {
  /// `http://127.0.0.1:2379`, or `https://HOST:PORT`; an item may hold several, with commas between.
  std::vector<std::string> urls;
  /// Separates clusters of Weir that share one etcd.
  std::string prefix = "/weir";
  std::optional<std::string> certificates{};
};

class Etcd {
 public:
  using Answer = std::function<void(Result<Value> answer)>;

  /// The client must live for as long as the loop runs.
  static Result<Etcd> create(Loop& loop, const EtcdOptions& options);

  /// Tries one member once, for at most a second. After a failure, the next call goes to the next member.
  void call(const std::string& path, const Value& request, Answer answer);
  /// The value of a key under the prefix, or null.
  void get(const std::string& name, Answer answer);

  /// Keys and values travel in base64.
  [[nodiscard]] std::string key(const std::string& name) const { return encode(prefix_ + '/' + name); }
  static std::string encode(std::string_view bytes);
  /// The first value in the answer to a range request, or null.
  static Value value_in(const Value& range);

 private:
  struct Member {
    HostPort address;
    std::optional<Tls> tls;
  };

  Etcd(Loop& loop, std::string prefix) : loop_{&loop}, prefix_{std::move(prefix)} {}

  Loop* loop_;
  std::string prefix_;
  std::vector<Member> members_;
  size_t current_ = 0;
};

}  // namespace weir::controller
