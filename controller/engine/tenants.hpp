// The flows of one share, over all nodes, grouped as the policies group them.
#pragma once

#include "controller/engine/stage.hpp"

namespace weir::controller {

/// A policy, one value of a `per` policy, or a channel that no policy names.
struct Tenant {
  struct Member {
    Flow* flow;
    bool is_responsive;
    /// See Stage::pools_newcomers.
    bool pools_newcomers = false;
  };

  std::string name;
  const Policy* policy = nullptr;
  Amounts min{};
  Amounts limit = no_limits;
  double weight = 1;
  /// A `per` policy's own channel. New values use this channel's rate until the controller has seen them.
  bool is_template = false;
  std::vector<Tenant> parts{};
  std::vector<Member> members{};

  template <class Visit>
  void each_member(Visit&& visit) const {
    for (const Member& member : members) visit(member);
    for (const Tenant& part : parts) part.each_member(visit);
  }

  /// Visits this tenant and all beneath it, parents first.
  template <class Visit>
  void each_tenant(Visit&& visit) {
    visit(*this);
    for (Tenant& part : parts) part.each_tenant(visit);
  }

  [[nodiscard]] bool is_active() const;
};

/// The root stands for the share, and its limit is the capacity.
Tenant group_flows(const Policies& policies, size_t share, std::span<Stage* const> stages);

}  // namespace weir::controller
