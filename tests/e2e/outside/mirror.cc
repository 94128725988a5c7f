// A module that uses as much of the released kit's binary interface as one module can. It keeps two copies of a block
// device in the halves of the next one, and at each flush writes what it has seen to the file `report`.
//
// It must go on compiling with the released headers, so it uses no name that came later.
#include <cstdio>
#include <weir/module.hpp>
#include <weir/surroundings.hpp>
#include <weir/task.hpp>

namespace {

using namespace weir;

struct Mirror {
  static constexpr auto name = "mirror";
  static constexpr auto help = "Writes each block twice";
  static constexpr auto takes = Kind::block;

  struct Options {
    std::string report;
    Located<std::string> label;
    Located<std::string> below;
    Duration delay{};
    Named<Bytes> quotas;

    static constexpr auto fields =
        std::tuple{required_field("report", &Options::report, "The file that a flush writes"),
                   field("label", &Options::label, "The first line of the report"),
                   field("below", &Options::below, "The module that reads go to"),
                   field("delay", &Options::delay, "How long reads and writes are held"),
                   field("quotas", &Options::quotas, "The bytes that a channel may write")};
  };

  struct Shared {
    uint64_t bytes_read;
  };
  struct PerChannel {
    uint64_t quota;
    uint64_t written;
  };
  struct Scratch {
    Instant until;
  };

  Result<> configure(const Options& wanted, Setup& setup) {
    const auto& [text, where] = wanted.label;
    if (text == "bad") return bad_input(where, "that label is refused");
    if (text == "odd") setup.warn(where, "that label is odd");
    label = setup.store(std::span<const char>{text});
    below = WEIR_TRY(setup.edge_to(wanted.below));
    for (const auto& [channel, quota] : wanted.quotas) WEIR_TRY(setup.use_channel({channel, quota.where}));
    setup.reads_thread();
    return {};
  }

  static void activate(const Options& wanted, Context& context, const std::map<std::string, ChannelId>& channels) {
    for (const auto& [channel, quota] : wanted.quotas) {
      context.per_channel<PerChannel>(channels.at(channel)).quota = quota.value.count;
    }
  }

  Result<> start(Executor& given) {
    executor = &given;
    half = given.device().size.count / 2;
    given.say("each half has " + std::to_string(half) + " bytes");
    const auto missing = given.surroundings().enter("kv::/missing", "");
    refusal = missing ? "none" : missing.error().message;
    return {};
  }

  [[nodiscard]] SavedState save() const { return {.version = 7, .bytes = std::to_string(copies)}; }

  Result<> restore(const SavedState& state) {
    if (state.version != 7) return fail("that state is of another version");
    copies = std::stoull(state.bytes);
    return {};
  }

  Verdict submit(Request& request, Context& context) {
    if (request.op == Op::sync) {
      describe(request, context);
      return block();
    }
    if (request.op == Op::write) {
      auto& [quota, written] = context.per_channel<PerChannel>(request.channel);
      if (quota != 0 && written + request.size.count > quota) return done(-EDQUOT);
      written += request.size.count;
      return serve(*executor, request, write_both(request));
    }
    auto& [until] = context.scratch<Scratch>();
    if (!request.resumed()) until = context.now() + options.delay;
    return context.now() < until ? resume_at(until) : forward(below);
  }

  static void complete(Request& request, Context& context) {
    if (request.op != Op::read || request.result < 0) return;
    context.shared<Shared>().bytes_read += static_cast<uint64_t>(request.result);
  }

  Verdict work(Request& /*request*/) const {
    std::FILE* file = std::fopen(options.report.c_str(), "w");
    if (file == nullptr) return done(-errno);
    std::fputs(report.c_str(), file);
    return std::fclose(file) == 0 ? forward() : done(-errno);
  }

  Task<int64_t> write_both(Request& request) {
    const Next next{*executor, &request};
    co_await next.sleep_until(executor->now() + options.delay);
    std::vector<std::byte> copy;
    co_await next.compute([&] { copy.assign(request.data.begin(), request.data.end()); });
    const int64_t first = co_await next.write(request.offset, request.data);
    if (first < 0) co_return first;
    ++copies;
    co_return co_await next.write(request.offset + half, copy);
  }

  void describe(const Request& request, Context& context) {
    const Surroundings& around = executor->surroundings();
    const Caller& caller = *request.caller;
    report.clear();
    const auto add = [&](const char* key, std::string_view value) {
      report.append(key).append("=").append(value).append("\n");
    };
    add("label", context.text(label));
    add("copies", std::to_string(copies));
    add("bytes_read", std::to_string(context.shared<Shared>().bytes_read));
    add("written", std::to_string(context.per_channel<PerChannel>(request.channel).written));
    add("pid", std::to_string(caller.pid));
    add("program", caller.program);
    add("job", caller.job);
    add("context", caller.context);
    add("directory", around.directory);
    add("kept_file", around.kept_file);
    add("runtime", around.is_inspected ? "inspection" : around.is_daemon ? "daemon" : "private");
    add("refusal", refusal);
  }

  Options options;
  Slice<char> label;
  ModuleIndex below = no_module;
  Executor* executor = nullptr;
  uint64_t half = 0;
  uint64_t copies = 0;
  std::string refusal;
  std::string report;
};

}  // namespace

WEIR_MODULE(Mirror)
