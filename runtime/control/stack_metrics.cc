#include "runtime/control/stack_metrics.hpp"

#include <limits>
#include <map>

#include "base/fields.hpp"
#include "base/prometheus.hpp"
#include "runtime/plan/registry.hpp"

namespace weir::metrics {
namespace {

/// A field of a channel or of its limits, and the label's value that stands for it.
struct Series {
  const char* field;
  const char* label;
};

template <class Visit>
void each_channel(const Value& collected, Visit visit) {
  for (const Value& stack : items_at(collected, "stacks")) {
    for (const Value& channel : items_at(stack, "channels")) {
      visit(text_at(stack, "mount"), text_at(channel, "name"), channel);
    }
  }
}

void write_counters(Writer& writer, const Value& collected, std::initializer_list<Series> all) {
  each_channel(collected, [&](const std::string& stack, const std::string& name, const Value& channel) {
    for (const auto& [field, op] : all) {
      writer.sample({{"stack", stack}, {"channel", name}, {"op", op}}, number_at(channel, field));
    }
  });
}

void write_limits(Writer& writer, const Value& collected, std::initializer_list<Series> all) {
  const auto write = [&](const std::string& stack, const std::string& channel, const Value& holder) {
    const Value& limits = field_of(holder, "limits");
    for (const auto& [field, op] : all) {
      if (limits.find(field) == nullptr) continue;
      writer.sample({{"stack", stack}, {"channel", channel}, {"op", op}}, number_at(limits, field));
    }
  };
  for (const Value& stack : items_at(collected, "stacks")) write(text_at(stack, "mount"), "", stack);
  each_channel(collected, write);
}

void write_histograms(Writer& writer, const Value& collected) {
  for (const Value& stack : items_at(collected, "stacks")) {
    for (const Value& histogram : items_at(stack, "histograms")) {
      std::vector<Writer::Bucket> buckets;
      for (const Value& bucket : items_at(histogram, "buckets")) {
        const Value& bound_ns = bucket.items.at(0);
        buckets.push_back({bound_ns.is_null() ? std::numeric_limits<double>::infinity() : number_of(bound_ns) / 1e9,
                           number_of(bucket.items.at(1))});
      }
      writer.histogram({{"stack", text_at(stack, "mount")}, {"channel", text_at(histogram, "channel")}}, buckets,
                       number_at(histogram, "sum_seconds"));
    }
  }
}

void write_counters_of_modules(Writer& writer, const Value& collected) {
  std::map<std::string, std::vector<const Value*>> stacks_by_counter;
  for (const Value& stack : items_at(collected, "stacks")) {
    for (const Value& counter : items_at(stack, "counters")) stacks_by_counter[counter.key].push_back(&stack);
  }
  for (const auto& [name, stacks] : stacks_by_counter) {
    const char* help = "A counter of a module.";
    for (const ModuleType* type : module_types()) {
      for (const CounterName& counter : std::span{type->counters, type->counter_count}) {
        if (counter.name == name) help = counter.help;
      }
    }
    const std::string family = "weir_" + name + "_total";
    writer.family(family, Writer::Type::counter, help);
    for (const Value* stack : stacks)
      writer.sample({{"stack", text_at(*stack, "mount")}}, number_at(field_of(*stack, "counters"), name));
  }
}

}  // namespace

std::string stack_metrics(const Value& collected) {
  using Type = Writer::Type;
  Writer writer;
  writer.family("weir_build_info", Type::gauge, "Always 1.");
  writer.sample({{"version", WEIR_VERSION}}, 1);
  writer.family("weir_stack_version", Type::gauge, "Goes up with each change of a stack's own settings.");
  for (const Value& stack : items_at(collected, "stacks")) {
    writer.sample({{"stack", text_at(stack, "mount")}}, number_at(stack, "version"));
  }
  writer.family("weir_moved_bytes_total", Type::counter, "Bytes that really moved.");
  write_counters(writer, collected, {{"read_bytes", "read"}, {"write_bytes", "write"}});
  writer.family("weir_calls_total", Type::counter, "Calls that finished.");
  write_counters(writer, collected,
                 {{"read_ops", "read"}, {"write_ops", "write"}, {"sync_ops", "sync"}, {"meta_ops", "meta"}});
  writer.family("weir_wait_seconds_total", Type::counter, "Time for which requests were held, added up.");
  each_channel(collected, [&](const std::string& stack, const std::string& name, const Value& channel) {
    writer.sample({{"stack", stack}, {"channel", name}}, number_at(channel, "wait_seconds"));
  });
  writer.family("weir_call_duration_seconds", Type::histogram,
                "How long calls took, waiting included. An inline stack times a sample of its calls.");
  write_histograms(writer, collected);
  writer.family("weir_limit_bytes_per_second", Type::gauge, "A limit in force; with no channel, the whole stack's.");
  write_limits(writer, collected, {{"rate", "all"}, {"read", "read"}, {"write", "write"}});
  writer.family("weir_limit_calls_per_second", Type::gauge, "A limit in force; with no channel, the whole stack's.");
  write_limits(writer, collected, {{"iops", "data"}, {"meta", "meta"}});
  write_counters_of_modules(writer, collected);
  return writer.text();
}

std::string state_metrics(const Value& listed) {
  // A name may be listed twice: as stopping, and as mounted again.
  std::map<std::string, std::string> states;
  for (const char* key : {"unavailable", "stacks"}) {
    for (const Value& stack : items_at(listed, key)) {
      const Value* state = stack.find("state");
      states[text_at(stack, "mount")] = state != nullptr ? state->text : "running";
    }
  }
  Writer writer;
  writer.family("weir_stack_failed", Writer::Type::gauge,
                "1 if the stack could not start, or its store has failed or is full.");
  for (const auto& [name, state] : states)
    writer.sample({{"stack", name}}, state == "failed" || state == "full" ? 1 : 0);
  writer.family("weir_stack_state", Writer::Type::gauge, "Always 1, for the state that the stack is in.");
  for (const auto& [name, state] : states) writer.sample({{"stack", name}, {"state", state}}, 1);
  return writer.text();
}

}  // namespace weir::metrics
