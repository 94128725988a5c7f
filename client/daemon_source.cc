#include <thread>
#include <weir/stack_environment.hpp>

#include "base/messages.hpp"
#include "base/rpc_client.hpp"
#include "client/process.hpp"
#include "client/source.hpp"

namespace weir::native {
namespace {

constexpr Duration retry_interval = 10ms;

std::string encoded(std::string_view text) {
  std::string escaped;
  for (const unsigned char byte : text) {
    const std::string_view digits = "0123456789ABCDEF";
    escaped +=
        byte == '%' || byte > '~' ? std::string{'%', digits[byte / 16], digits[byte % 16]} : std::string(1, char(byte));
  }
  return escaped;
}

/// Each call takes two of the program's descriptors, so thousands of threads must not all make one at once.
class CallSlot {
 public:
  /// Waits for a slot while other calls keep ending. If none ends for `timeout`, this call goes ahead without one.
  explicit CallSlot(Duration timeout) {
    if (forks.exchange(fork_count()) != fork_count()) taken = 0;
    Instant deadline = std::chrono::steady_clock::now() + timeout;
    for (Duration pause = 200us; ++taken > most_at_once; pause = std::min<Duration>(2 * pause, 200ms)) {
      has_timed_out = std::chrono::steady_clock::now() >= deadline;
      if (has_timed_out) return;
      --taken;
      const uint32_t seen = answers;
      std::this_thread::sleep_for(pause);
      if (seen != answers) deadline = std::chrono::steady_clock::now() + timeout;
    }
  }
  CallSlot(const CallSlot&) = delete;
  ~CallSlot() { --taken; }

  static inline constinit std::atomic<uint32_t> answers = 0;
  bool has_timed_out = false;

 private:
  static constexpr int most_at_once = 8;
  static inline constinit std::atomic<int> taken = 0;
  static inline constinit std::atomic<uint32_t> forks = 0;
};

/// It connects for each call, so it holds no descriptor and follows a daemon that is restarted.
class DaemonSource final : public Source {
 public:
  Result<OpenedQueue> open_queue(uint32_t depth, Bytes buffers) override {
    const CallerNames& names = process_names();
    auto [answer, segment] =
        WEIR_TRY(ask("open_queue", Value::map({{"stack", facts.id},
                                               {"layout", layout_version},
                                               {"depth", depth},
                                               {"buffers", buffers.count},
                                               {"program", encoded(names.program)},
                                               {"resolved_program", encoded(names.resolved_program)},
                                               {"job", encoded(names.job)},
                                               {"account", encoded(names.account)}})));
    Warnings none;
    const Value* id = answer.find("queue");
    return OpenedQueue{WEIR_TRY(Codec<uint64_t>::read(id != nullptr ? *id : Value{}, none)), std::move(segment)};
  }

  Result<Descriptor> open_pipe(uint64_t queue) override {
    return WEIR_TRY(ask("open_queue_pipe", Value::map({{"queue", queue}}))).second;
  }

  Result<Descriptor> open_segment(SegmentName::Part part) override {
    const SegmentName name{StackId{std::stoull(facts.id)}, part};
    return WEIR_TRY(ask("open_segment", Value::map({{"name", name.text()}}))).second;
  }

  Result<Descriptor> open_liveness_directory() override {
    return WEIR_TRY(ask("open_segment", Value::map({{"name", liveness_directory_name}}))).second;
  }

 private:
  /// A killed daemon leaves its socket behind and may come back, so the call waits for it. A stopped one removes it.
  Result<std::pair<Value, Descriptor>> ask(std::string_view method, const Value& params) {
    const Duration longest = std::clamp<Duration>(timeout, 500ms, 24h * 365);
    const CallSlot slot{longest};
    const Duration call_timeout = slot.has_timed_out ? std::min<Duration>(longest, 2s) : longest;
    for (Duration waited = slot.has_timed_out ? longest : 0s;;) {
      Result<control::Client> client = control::Client::connect(directory, call_timeout);
      Result<Value> answer = client.and_then([&](control::Client& each) { return each.call(method, params); });
      if (answer) {
        ++CallSlot::answers;
        Descriptor passed = client->take_passed();
        if (!passed) return fail("no descriptor came from the daemon; has this process too many open?");
        return std::pair{std::move(*answer), std::move(passed)};
      }
      std::error_code unknown;
      const bool has_died = client ? client->has_hung_up() : std::filesystem::exists(directory / "weir.sock", unknown);
      // Unlike a daemon, a process that hosted the stack does not come back.
      const bool has_gone = client ? has_died : client.error().fault == Fault::not_found;
      if (has_gone && directory.filename().native().starts_with(host_directory_prefix)) {
        return fail(Fault::not_found, "the process that hosted {} has closed it or ended", in_quotes(facts.mount));
      }
      // The daemon takes the id of a stack that it no longer has for a misspelt name.
      if (answer.error().fault == Fault::bad_input && answer.error().message.find(facts.id) != std::string::npos) {
        return fail(Fault::not_found, "{} is no longer mounted", in_quotes(facts.mount));
      }
      if (!has_died || waited >= timeout.load()) return Failure{answer.error()};
      const Instant start = std::chrono::steady_clock::now();
      std::this_thread::sleep_for(retry_interval);
      // Capped, since this process may itself have been stopped.
      waited += std::min<Duration>(std::chrono::steady_clock::now() - start, 500ms);
    }
  }
};

}  // namespace

Result<std::shared_ptr<Source>> daemon_source(const std::filesystem::path& directory, const std::string& name) {
  control::Client client = WEIR_TRY(control::Client::connect(directory));
  Value answer = WEIR_TRY(client.call("open_stack", Value::map({{"stack", name}})));
  // A later version of the daemon may send fields that this library does not know.
  const Value known = Codec<StackFacts>::write({});
  std::erase_if(answer.items, [&](const Value& entry) { return known.find(entry.key) == nullptr; });
  Warnings none;
  return source_at(directory, WEIR_TRY(Codec<StackFacts>::read(answer, none)));
}

std::shared_ptr<Source> source_at(const std::filesystem::path& directory, StackFacts facts) {
  auto source = std::make_shared<DaemonSource>();
  source->directory = directory;
  source->facts = std::move(facts);
  return source;
}

}  // namespace weir::native
