// A stand-in for a daemon. It answers a controller's calls as a daemon does, with counters that its owner sets.
#pragma once

#include <set>

#include "base/json.hpp"
#include "controller/engine/flow.hpp"

namespace weir::controller {

class ModelNode {
 public:
  /// Each stack has a classifier and a token bucket, and no limits of its own.
  explicit ModelNode(const std::vector<std::string>& stacks);

  std::string answer(std::string_view line, Instant now);
  /// The limits that the channel's bucket would enforce.
  [[nodiscard]] Amounts limits(const std::string& stack, const std::string& channel, Instant now) const;
  /// The channel whose bucket this channel pays into: itself, or its parent while it is a newcomer.
  [[nodiscard]] std::string bucket_of(const std::string& stack, const std::string& channel) const;
  /// The channel is made if it is new.
  Counters& counters(const std::string& stack, const std::string& channel) {
    return stacks_.at(stack).channels[channel];
  }

 private:
  struct Stack {
    std::map<std::string, Counters> channels{{"default", {}}};
    std::map<std::string, Amounts> limits;
    std::set<std::string> timed;
    Instant expires_at{};
    double term = 0;
    bool is_pooled = false;
  };

  [[nodiscard]] Value describe() const;
  void collect(JsonWriter& json, Instant now) const;
  Result<> change(const Value& params, Instant now);

  std::map<std::string, Stack> stacks_;
};

}  // namespace weir::controller
