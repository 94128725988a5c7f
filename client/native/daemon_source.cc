#include <thread>
#include <weir/surroundings.hpp>

#include "client/native/process.hpp"
#include "client/native/source.hpp"
#include "runtime/control/client.hpp"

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

/// It connects for each call, so it holds no descriptor and follows a daemon that is restarted.
class DaemonSource final : public Source {
 public:
  explicit DaemonSource(std::filesystem::path directory) : directory_{std::move(directory)} {}

  Result<OpenedQueue> open_queue(uint32_t depth, Bytes buffers) override {
    const Names& names = process_names();
    auto [answer, segment] =
        WEIR_TRY(call("open_queue", Value::map({{"stack", facts.id},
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
    return WEIR_TRY(call("open_queue_pipe", Value::map({{"queue", queue}}))).second;
  }

  Result<Descriptor> open_segment(SegmentName::Part part) override {
    const SegmentName name{StackId{std::stoull(facts.id)}, part};
    return WEIR_TRY(call("open_segment", Value::map({{"name", name.text()}}))).second;
  }

  Result<Descriptor> open_tethers() override {
    return WEIR_TRY(call("open_segment", Value::map({{"name", tethers_name}}))).second;
  }

 private:
  /// A daemon that was killed has left its socket, and one that stopped in good order has not.
  Result<std::pair<Value, Descriptor>> call(std::string_view method, const Value& params) {
    for (Duration waited{};; waited += retry_interval) {
      Result<control::Client> client = control::Client::connect(directory_);
      Result<Value> answer = client.and_then([&](control::Client& each) { return each.call(method, params); });
      if (answer) {
        Descriptor passed = client->take_passed();
        if (!passed) return fail("no descriptor came from the daemon; has this process too many open?");
        return std::pair{std::move(*answer), std::move(passed)};
      }
      std::error_code unknown;
      const bool has_died = client ? client->has_hung_up() : std::filesystem::exists(directory_ / "weir.sock", unknown);
      if (!has_died || waited >= patience.load()) return Failure{answer.error()};
      std::this_thread::sleep_for(retry_interval);
    }
  }

  std::filesystem::path directory_;
};

}  // namespace

Result<std::shared_ptr<Source>> daemon_source(const std::filesystem::path& directory, const std::string& name) {
  control::Client client = WEIR_TRY(control::Client::connect(directory));
  Value answer = WEIR_TRY(client.call("open_stack", Value::map({{"stack", name}})));
  // A later daemon may have more to say.
  const Value known = Codec<StackFacts>::write({});
  std::erase_if(answer.items, [&](const Value& entry) { return known.find(entry.key) == nullptr; });
  auto source = std::make_shared<DaemonSource>(directory);
  Warnings none;
  source->facts = WEIR_TRY(Codec<StackFacts>::read(answer, none));
  return source;
}

}  // namespace weir::native
