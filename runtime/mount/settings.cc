#include "runtime/mount/settings.hpp"

#include "base/json.hpp"
#include "guest/shared/machine_clock.hpp"
#include "runtime/mount/document.hpp"

namespace weir {
namespace {

void lay_channels(Value& module, const Value& channels, bool merges) {
  Value& own = option_at(module, {"channels"});
  const bool has_none = own.items.empty();
  for (const Value& channel : channels.items) {
    if (has_none) {
      own.add(channel.key, channel);
    } else if (Value* earlier = own.find(channel.key); earlier != nullptr && merges && channel.is_map()) {
      for (const Value& option : channel.items) earlier->set(option.key, option);
    } else {
      own.set(channel.key, channel);
    }
  }
}

Result<> lay(const Overlay& overlay, Value& document) {
  if (!overlay.rules.items.empty()) {
    std::vector<Value>& rules = rules_of(*WEIR_TRY(module_with_role(document, Role::classifies)));
    rules.insert(rules.begin(), overlay.rules.items.begin(), overlay.rules.items.end());
  }
  const Result<Value*> limiter = module_with_role(document, Role::limits);
  if (!overlay.limits.items.empty() || !overlay.channels.items.empty()) WEIR_TRY(limiter);
  if (limiter && !overlay.limits.is_null()) {
    for (const char* key : limit_keys) (*limiter)->erase(key);
    (*limiter)->erase("channels");
    for (const Value& limit : overlay.limits.items) {
      WEIR_TRY(check_is_option(limit.key));
      (*limiter)->set(limit.key, limit);
    }
  }
  if (!overlay.channels.items.empty()) lay_channels(**limiter, overlay.channels, false);
  if (!overlay.schedule.items.empty()) {
    lay_channels(*WEIR_TRY(module_with_role(document, Role::schedules)), overlay.schedule, true);
  }
  return {};
}

Result<> lay_all(const Settings& settings, const Overlay* overlay, Value& own) {
  for (const Override& each : settings.overrides) {
    option_at(*WEIR_TRY(module_with_id(own, each.module)), {each.path.begin(), each.path.end() - 1})
        .set(each.path.back(), each.rate);
  }
  if (overlay != nullptr) WEIR_TRY(lay(*overlay, own));
  if (settings.temporary) modules_of(own).insert(modules_of(own).begin(), settings.temporary->module);
  return {};
}

}  // namespace

Moment Moment::now() { return {machine_clock().now(), wall_time()}; }

Result<> Settings::lay_over(Value& own) const { return lay_all(*this, overlay ? &*overlay : nullptr, own); }

Result<Value> Settings::without_overlay() const {
  Value own = WEIR_TRY(parse_json(document));
  WEIR_TRY(lay_all(*this, nullptr, own));
  return own;
}

}  // namespace weir
