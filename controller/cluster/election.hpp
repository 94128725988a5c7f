// Elects one of several controllers, and keeps their policy file, in etcd.
//
//   PREFIX/leader     {"version": 1, "owner", "address"}, under etcd's lease of the leader
//   PREFIX/term       the latest leader's term
//   PREFIX/policies   the text of the policy file
#pragma once

#include "controller/cluster/etcd.hpp"

namespace weir::controller {

class Election {
 public:
  struct Events {
    std::function<void(uint64_t term)> on_elected;
    std::function<void()> on_leadership_lost;
    /// The stored policy file has changed.
    std::function<void(const std::string& text)> on_policies;
    std::function<void(const std::string& message)> log;
  };

  /// `policies` is stored if etcd has none.
  Election(Loop& loop, Etcd etcd, const std::string& owner, const HostPort& address, std::string policies,
           Events events);

  /// A leader stops by its own clock before etcd can elect another.
  [[nodiscard]] bool leads() const { return is_leader_ && Loop::now() < leads_until_; }
  /// The leader's address, as last seen.
  [[nodiscard]] const std::string& leader() const { return leader_; }

  void store_policies(const std::string& text, const std::function<void(Result<>)>& done);
  /// Lets a standby take over at once.
  void withdraw(const std::function<void()>& done);

 private:
  using Step = void (Election::*)(const Value& answer);

  void poll();
  void call(const std::string& path, const Value& request, Step next);
  void on_state(const Value& answer);
  void on_etcd_lease(const Value& answer);
  void on_election_result(const Value& answer);
  void on_renewal(const Value& answer);
  void poll_later(const Value& answer = {});
  void step_down();

  Loop& loop_;
  Etcd etcd_;
  Events events_;
  std::string record_;
  std::string own_policies_;
  std::string policies_revision_;
  std::string leader_;
  std::string etcd_lease_;
  std::string term_revision_;
  std::string last_failure_;
  uint64_t term_ = 0;
  Instant asked_at_{};
  Instant leads_until_{};
  bool is_leader_ = false;
  bool has_withdrawn_ = false;
};

/// A term above `earlier`, and above the term of every controller that started before now, with etcd or without.
uint64_t new_term(uint64_t earlier = 0);

}  // namespace weir::controller
