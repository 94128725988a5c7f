#include "runtime/mount/draft.hpp"

#include "base/json.hpp"
#include "base/messages.hpp"
#include "runtime/mount/fallback.hpp"

namespace weir {
namespace {

/// Splits "channels.a.b.rate". A name that the user chose may contain dots, so only the last dot after it splits.
Result<OptionPath> split_path(std::string_view key, const OptionInfo& options) {
  OptionPath path;
  const OptionInfo* info = &options;
  for (std::string_view rest = key;;) {
    size_t dot = rest.find('.');
    if (info != nullptr && info->form == OptionInfo::Form::map) {
      info = &info->within.front();
      dot = info->form == OptionInfo::Form::record ? rest.rfind('.') : std::string_view::npos;
    } else if (info != nullptr) {
      const auto member = std::ranges::find(info->within, rest.substr(0, dot), &OptionInfo::name);
      info = member == info->within.end() ? nullptr : &*member;
    }
    path.emplace_back(rest.substr(0, dot));
    if (dot == std::string_view::npos) return path;
    if (path.size() > 8 || (info != nullptr && (info->form == OptionInfo::Form::list || info->within.empty()))) {
      return bad_input({}, "{}: {} can only be set as a whole", in_quotes(key), in_quotes(path.back()));
    }
    rest.remove_prefix(dot + 1);
  }
}

bool matches_all(const Value& rule) { return rule.find("match") == nullptr || rule.find("match")->items.empty(); }

std::string channel_of(const Value& rule) {
  return rule.find("channel") != nullptr ? text_at(rule, "channel") : "default";
}

/// The planner refuses this too, but its advice assumes that the user has the stack file at hand.
Result<> check_can_run(const Value& document, const Value& module) {
  const Result<const ModuleType*> type = type_of(module);
  if (!type || (*type)->runs_inline || text_at(document, "execution") != "inline") return {};
  return bad_input({},
                   "{} cannot run inline, as {} does; save the stack with `weir show`, write "
                   "`execution: queued` there, and `weir apply` it",
                   in_quotes(text_at(module, "type")), in_quotes(text_at(document, "mount")));
}

/// For a change that is valid alone but not under the overlay. The advice in `error` is cut: it is to undo the change.
Failure blame_overlay(const Overlay& overlay, const Error& error) {
  return fail(error.fault,
              "the controller {} is in charge, and could not go on after this change: {}; stop the controller first",
              in_quotes(overlay.owner), error.message.substr(0, error.message.find(';')));
}

}  // namespace

Draft::Draft(Settings settings, Moment now)
    : settings_{std::move(settings)}, now_{now}, document_{parse_json(settings_.document).value()} {}

void Draft::note_edit() {
  is_edited_ = true;
  indexes_.clear();
}

Result<> Draft::set_option(Value& module, Value& holder, const OptionPath& path, const Value& value) {
  if (!holder.is_map() && !holder.is_null()) return detail::expected(holder, "a map");
  const std::string id = text_at(module, "id");
  std::erase_if(settings_.overrides, [&](const Override& each) {
    return each.module == id && each.path.size() >= path.size() &&
           std::equal(path.begin(), path.end(), each.path.begin());
  });
  const std::string& earlier = text_at(holder, path.back());
  if (Timetable::looks_like(earlier) && value.is_scalar() && !Timetable::looks_like(value.text)) {
    for (const auto unit : {Timetable::Unit::bytes, Timetable::Unit::calls}) {
      if (const Result<Timetable> timetable = Timetable::parse(earlier, unit)) {
        settings_.overrides.push_back({id, path, value.text, timetable->next_slot(now_.wall)});
        return {};
      }
    }
  }
  if (value.is_null()) {
    holder.erase(path.back());
  } else {
    holder.set(path.back(), value);
  }
  return {};
}

Result<> Draft::set(const std::string& id, const Value& options) {
  if (!options.is_map() && !options.is_null()) return detail::expected(options, "a map of options");
  Value& module = *WEIR_TRY(module_with_id(document_, id));
  const OptionInfo info = WEIR_TRY(type_of(module))->describe();
  note_edit();
  for (const Value& option : options.items) {
    const OptionPath path = WEIR_TRY(split_path(option.key, info));
    WEIR_TRY(check_is_option(path.front()));
    // Without this check, removing a misspelt option would succeed silently.
    if (path.front() != "next" && info.form == OptionInfo::Form::record &&
        std::ranges::count(info.within, path.front(), &OptionInfo::name) == 0) {
      Value unknown = option;
      unknown.key = path.front();
      return detail::unknown_key(unknown, info);
    }
    WEIR_TRY(set_option(module, option_at(module, {path.begin(), path.end() - 1}), path, option));
  }
  return {};
}

Result<> Draft::swap(const std::string& id, const std::string& type, const Value& options) {
  Value& module = *WEIR_TRY(module_with_id(document_, id));
  std::erase_if(module.items, [](const Value& entry) { return entry.key != "id" && entry.key != "next"; });
  module.add("type", type);
  WEIR_TRY(check_can_run(document_, module));
  std::erase_if(settings_.overrides, [&](const Override& each) { return each.module == id; });
  return set(id, options);
}

void Draft::replace(Value document) {
  note_edit();
  document_ = std::move(document);
  settings_.rule_expiries.clear();
  settings_.overrides.clear();
}

Result<> Draft::add_module(Value module, const ModuleId& before) {
  if (!module.is_map()) return detail::expected(module, "a module such as {\"type\": \"noop\"}");
  WEIR_TRY(check_can_run(document_, module));
  std::vector<Value>& modules = modules_of(document_);
  const Value* place = before ? WEIR_TRY(module_with_id(document_, *before)) : &modules.back();
  if (module.find("id") == nullptr) module.add("id", text_at(module, "type"));
  module.key.clear();
  note_edit();
  modules.insert(modules.begin() + (place - modules.data()), std::move(module));
  return {};
}

Result<> Draft::remove_module(const std::string& id) {
  const Value* module = WEIR_TRY(module_with_id(document_, id));
  std::vector<Value>& modules = modules_of(document_);
  if (modules.size() == 1) return bad_input({}, "a stack needs a module; unmount it instead");
  note_edit();
  modules.erase(modules.begin() + (module - modules.data()));
  std::erase_if(settings_.overrides, [&](const Override& each) { return each.module == id; });
  return {};
}

Result<> Draft::add_rule(Value rule, const RulePlace& place) {
  Value& classifier = *WEIR_TRY(module_with_role(document_, Role::classifies, place.module));
  std::vector<Value>& rules = rules_of(classifier);
  if (place.position > rules.size()) return bad_input({}, "position: there are only {} rules", rules.size());
  is_edited_ = true;
  const auto [entry, is_first_use] = indexes_.try_emplace(&classifier);
  Index& index = entry->second;
  for (size_t at = 0; is_first_use && at < rules.size(); ++at) index.emplace(rule_key(rules[at]), at);

  std::string key = rule_key(rule);
  const auto same = index.find(key);
  if (!place.time_to_live) {
    settings_.rule_expiries.erase(key);
  } else if (same == index.end() || settings_.rule_expiries.contains(key)) {
    // A time to live is never put on a rule that was permanent.
    settings_.rule_expiries[key] = now_.steady + *place.time_to_live;
  }
  if (same != index.end() && !place.position) {
    for (const Value& part : rule.items) rules[same->second].set(part.key, part);
  } else if (place.position) {
    if (same != index.end()) rules.erase(rules.begin() + static_cast<ptrdiff_t>(same->second));
    rules.insert(rules.begin() + static_cast<ptrdiff_t>(std::min(*place.position, rules.size())), std::move(rule));
    note_edit();
  } else {
    const bool has_default = !rules.empty() && matches_all(rules.back());
    if (has_default && matches_all(rule)) {
      rules.back() = std::move(rule);
      note_edit();
      return {};
    }
    if (has_default) index[rule_key(rules.back())] = rules.size();
    index.emplace(std::move(key), rules.size() - (has_default ? 1 : 0));
    rules.insert(rules.end() - (has_default ? 1 : 0), std::move(rule));
  }
  return {};
}

size_t Draft::remove_rules_if(Value& classifier, FunctionRef<bool(const Value& rule)> is_removed) {
  const size_t count = std::erase_if(rules_of(classifier), [&](const Value& rule) {
    if (!is_removed(rule)) return false;
    settings_.rule_expiries.erase(rule_key(rule));
    return true;
  });
  if (count > 0) note_edit();
  return count;
}

Result<size_t> Draft::remove_rules(const std::string& channel, const Value& match, const ModuleId& id) {
  Value& classifier = *WEIR_TRY(module_with_role(document_, Role::classifies, id));
  const std::string key = rule_key(Value::map({{"match", match}, {"channel", channel}}));
  const size_t count = remove_rules_if(classifier, [&](const Value& rule) {
    return text_at(rule, "channel") == channel && (match.is_null() || rule_key(rule) == key);
  });
  if (count > 0) return count;
  return fail(Fault::not_found, "no rule{} feeds the channel {}",
              match.is_null() ? "" : fmt::format(" with the match {}", to_json(match)), in_quotes(channel));
}

Result<> Draft::route(const std::string& channel, const ModuleId& next, const ModuleId& id) {
  Value& classifier = *WEIR_TRY(module_with_role(document_, Role::classifies, id));
  std::vector<Value>& rules = rules_of(classifier);
  note_edit();
  if (channel == "default" && (rules.empty() || !matches_all(rules.back()))) {
    rules.push_back(Value::map({{"channel", channel}}));
  }
  bool has_any = false;
  for (Value& rule : rules) {
    if (channel_of(rule) != channel) continue;
    has_any = true;
    rule.set("channel", channel);
    rule.erase("next");
    if (next) rule.add("next", *next);
  }
  if (!has_any) return fail(Fault::not_found, "no rule feeds the channel {}", in_quotes(channel));
  return {};
}

Result<> Draft::set_channel(Role role, const std::string& channel, const Value& options, const ModuleId& id) {
  if (!options.is_map() && !options.is_null()) return detail::expected(options, "a map of options");
  Value& module = *WEIR_TRY(module_with_role(document_, role, id));
  Value& channels = option_at(module, {"channels"});
  if (!channels.is_map() && !channels.is_null()) return detail::expected(channels, "a map");
  is_edited_ = true;
  const auto [entry, is_first_use] = indexes_.try_emplace(&module);
  Index& index = entry->second;
  for (size_t at = 0; is_first_use && at < channels.items.size(); ++at) index.emplace(channels.items[at].key, at);
  const auto [place, is_new] = index.try_emplace(channel, channels.items.size());
  if (is_new) channels.add(channel, Value::map());
  for (const Value& option : options.items) {
    WEIR_TRY(set_option(module, channels.items[place->second], {"channels", channel, option.key}, option));
  }
  return {};
}

void Draft::set_queue_size(const std::string& channel, uint64_t size) {
  is_edited_ = true;
  settings_.queue_sizes[channel] = size;
  if (size == 0) settings_.queue_sizes.erase(channel);
}

Result<> Draft::remove_channel(const std::string& channel) {
  if (channel == "default") return bad_input({}, "the channel default cannot be removed");
  size_t removed = settings_.queue_sizes.erase(channel) + std::erase(settings_.overlay_channels, channel);
  for (Value& module : modules_of(document_)) {
    if (has_role(module, Role::classifies)) {
      removed += remove_rules_if(module, [&](const Value& rule) { return text_at(rule, "channel") == channel; });
    } else if (Value* channels = module.find("channels"); channels != nullptr && channels->is_map()) {
      removed += std::erase_if(channels->items, [&](const Value& each) { return each.key == channel; });
    }
  }
  std::erase_if(settings_.overrides,
                [&](const Override& each) { return each.path.size() > 2 && each.path[1] == channel; });
  if (removed == 0) return fail(Fault::not_found, "there is no channel {}", in_quotes(channel));
  note_edit();
  return {};
}

void Draft::expire() {
  settings_.fallback.reset();
  if (settings_.overlay && settings_.overlay->ends <= now_.steady) settings_.overlay.reset();
  if (settings_.temporary && settings_.temporary->ends <= now_.steady) settings_.temporary.reset();
  std::erase_if(settings_.overrides, [&](const Override& each) { return each.until <= now_.wall; });
  const auto has_expired = [&](const auto& expiry) { return expiry.second <= now_.steady; };
  if (std::ranges::none_of(settings_.rule_expiries, has_expired)) return;
  for (Value& module : modules_of(document_)) {
    if (!has_role(module, Role::classifies)) continue;
    remove_rules_if(module, [&](const Value& rule) {
      const auto expiry = settings_.rule_expiries.find(rule_key(rule));
      return expiry != settings_.rule_expiries.end() && has_expired(*expiry);
    });
  }
  std::erase_if(settings_.rule_expiries, has_expired);
}

Result<Draft::Planned> Draft::plan(const ChannelIds& earlier) && {
  settings_.version = version();
  indexes_.clear();
  std::span<const std::string> kept = settings_.overlay_channels;
  if (settings_.overlay && !settings_.overlay->rules.is_null()) {
    kept = {};
    settings_.overlay_channels.clear();
    std::ranges::transform(settings_.overlay->rules.items, std::back_inserter(settings_.overlay_channels), channel_of);
    std::erase(settings_.overlay_channels, "default");
  }
  if (is_edited_) {
    settings_.fallback.reset();
    // The stack's own document must be valid too, since the stack falls back to it when the overlay expires.
    const bool is_bare = !settings_.overlay && settings_.overrides.empty() && !settings_.temporary;
    Plan own = WEIR_TRY(plan_stack(is_bare ? std::exchange(document_, {}) : document_, earlier, now_.wall, kept));
    settings_.document = to_json(own.document);
    // Freed now, while it is in the processor's cache, and so that the change can reuse its memory.
    own.document = {};
    if (is_bare) return Planned{std::move(settings_), std::move(own)};
  }
  Result<Plan> plan = settings_.lay_over(document_).and_then(
      [&] { return plan_stack(std::move(document_), earlier, now_.wall, kept); });
  if (!plan && is_edited_ && settings_.overlay) return blame_overlay(*settings_.overlay, plan.error());
  Plan laid = WEIR_TRY(std::move(plan));
  // The supervisor then makes a program's calls itself, and so learns how long they take.
  if (settings_.overlay && !settings_.overlay->timed.empty()) laid.needs = laid.needs | Needs::durations;
  WEIR_TRY(plan_fallback(laid, settings_, now_.wall));
  return Planned{std::move(settings_), std::move(laid)};
}

}  // namespace weir
