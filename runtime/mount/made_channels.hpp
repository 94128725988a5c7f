// The runtime's side of the channels that `per` rules make.
#pragma once

#include "guest/shared/stack_view.hpp"
#include "runtime/plan/plan.hpp"

namespace weir {

/// The made channels that exist now, named "parent/value".
std::vector<std::pair<std::string, ChannelId>> made_channels_of(const StackView& stack, const ChannelIds& named);

/// The plan's named channels and the made channels. A channel for which the plan has options is made now.
ChannelIds channels_to_activate(const StackView& stack, const Plan& plan);

/// A user's or group's name, or else the number. Answers are remembered, since each may cost a query to LDAP.
const std::string& account_name(Per per, uint32_t number);

}  // namespace weir
