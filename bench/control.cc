// What changing a running stack costs the programs under it, and how much the control API can do.
#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <optional>
#include <sstream>
#include <thread>

#include "base/directory.hpp"
#include "base/json.hpp"
#include "base/rpc_client.hpp"
#include "base/unix_socket.hpp"
#include "bench/support/process.hpp"
#include "bench/support/row.hpp"

namespace weir::bench {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int channel_count = 10'000;

double milliseconds(Clock::duration time) { return std::chrono::duration<double, std::milli>{time}.count(); }

std::string request(const std::string& method, const std::string& stack, const std::string& params) {
  return R"({"jsonrpc":"2.0","id":1,"method":")" + method + R"(","params":{"stack":")" + stack + '"' + params + "}}";
}

/// Lines in and lines out, so that no client's parser is in the figures.
class Wire {
 public:
  Wire() : socket_{must(connect_to(must(find_runtime_directory()) / socket_name, 1s))} {
    ::fcntl(socket_.get(), F_SETFL, 0);
  }

  std::string exchange(std::string line) {
    line += '\n';
    if (::send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL) != static_cast<ssize_t>(line.size())) {
      throw std::runtime_error{"cannot write to the daemon"};
    }
    std::string answer;
    for (std::array<char, 65536> block; !answer.ends_with('\n');) {
      const ssize_t count = ::recv(socket_.get(), block.data(), block.size(), 0);
      if (count <= 0) throw std::runtime_error{"the daemon hung up"};
      answer.append(block.data(), static_cast<size_t>(count));
    }
    if (answer.substr(0, 40).find("error") != std::string::npos) throw std::runtime_error{answer.substr(0, 300)};
    return answer;
  }

 private:
  Descriptor socket_;
};

/// A daemon with one stack: a classifier and a token bucket on the scratch directory.
struct Setting {
  explicit Setting(const std::string& execution = "inline") {
    start_daemon();
    await_daemon(must(find_runtime_directory()));
    const std::string text = "{mount: '" + stack + "', execution: " + execution +
                             ", modules: [{type: classifier}, {id: limit, type: token_bucket}, {type: passthrough}]}";
    must(control::call_daemon("mount", Value::map({{"text", text}})));
  }

  void start_daemon() { daemon.emplace(Words{"sh", "-c", R"(exec "$0" daemon 2>/dev/null)", weir_program()}); }

  /// What the subject prints, under the stack.
  [[nodiscard]] std::vector<double> numbers_from(const Words& subject) const {
    std::istringstream output{output_of(Words{weir_program(), "run", "--", own_program()} + subject +
                                        Words{stack, scratch.sparse("file", 1_MiB)})};
    std::vector<double> numbers;
    for (double number = 0; output >> number;) numbers.push_back(number);
    return numbers;
  }

  Scratch scratch;
  std::string stack = "fs::" + scratch.path();
  std::optional<Process> daemon;
};

/// Reads without a break, in a thread of its own.
class Reader {
 public:
  explicit Reader(const std::string& path) : file_{::open(path.c_str(), O_RDONLY)} {}
  ~Reader() { is_done_ = true; }

  void await_calls(uint64_t count) const {
    for (const uint64_t wanted = calls + count; calls < wanted;) std::this_thread::sleep_for(50us);
  }

  std::atomic<uint64_t> calls = 0;
  /// Of the calls that ended since it was set to zero, the longest: how long it took, and when it ended.
  std::atomic<Clock::duration> longest{};
  std::atomic<Clock::time_point> longest_end{};

 private:
  void read() {
    std::array<char, 512> data;
    for (Clock::time_point start = Clock::now(); !is_done_; ++calls) {
      if (::pread(file_.get(), data.data(), data.size(), 0) < 0) std::abort();
      const Clock::time_point end = Clock::now();
      if (end - start > longest.load()) std::tie(longest_end, longest) = std::pair{end, end - start};
      start = end;
    }
  }

  Descriptor file_;
  std::atomic<bool> is_done_ = false;
  std::jthread thread_{[this] { read(); }};
};

// The arguments of these end with the stack and a file.

/// For each of a thousand calls of `swap`, or of one that changes nothing, the longest read around it.
const Subject pauses{"pauses", [](const Words& arguments) {
                       Wire wire;
                       Reader reader{arguments.at(2)};
                       for (int round = 0; round < 1000; ++round) {
                         const std::string type = round % 2 == 0 ? "noop" : "token_bucket";
                         const std::string line =
                             arguments.at(0) == "swap"
                                 ? request("swap", arguments.at(1), R"(,"module":"limit","type":")" + type + '"')
                                 : request("show", arguments.at(1), "");
                         reader.await_calls(3);
                         reader.longest = 0s;
                         wire.exchange(line);
                         reader.await_calls(3);
                         std::printf("%f\n", milliseconds(reader.longest));
                       }
                       return 0;
                     }};

/// From sending a new rate to the end of the read that was waiting under the old one.
const Subject wakes{
    "wakes", [](const Words& arguments) {
      Wire wire;
      const auto set = [&](const std::string& rate) {
        wire.exchange(request("set", arguments.at(1), R"(,"module":"limit","options":{"rate":")" + rate + R"("})"));
      };
      Reader reader{arguments.at(2)};
      for (int round = 0; round < 200; ++round) {
        set(arguments.at(0));
        std::this_thread::sleep_for(10ms);
        reader.longest = 0s;
        const Clock::time_point sent = Clock::now();
        set("1G");
        reader.await_calls(2);
        std::printf("%f\n", milliseconds(reader.longest_end.load() - sent));
      }
      return 0;
    }};

/// When each read that took over 20 ms ended, on the monotonic clock, until the file is empty.
const Subject stalls{"stalls", [](const Words& arguments) {
                       const Descriptor file{::open(arguments.at(1).c_str(), O_RDONLY)};
                       char byte = 0;
                       for (Clock::time_point start = Clock::now(); ::pread(file.get(), &byte, 1, 0) == 1;) {
                         const Clock::time_point end = Clock::now();
                         if (end - std::exchange(start, end) > 20ms)
                           std::printf("%f\n", milliseconds(end.time_since_epoch()));
                       }
                       return 0;
                     }};

/// Nanoseconds for a read while `activity` is called ten times a second, and before that.
const Subject watched{"watched", [](const Words& arguments) {
                        Wire wire;
                        Reader reader{arguments.at(1)};
                        for (const bool is_watched : {false, true}) {
                          for (int round = 0; round < 9; ++round) {
                            wire.exchange(request(is_watched ? "activity" : "collect", arguments.at(0), ""));
                            const uint64_t before = reader.calls;
                            const double seconds = seconds_of([] { std::this_thread::sleep_for(100ms); });
                            std::printf("%f\n", seconds * 1e9 / static_cast<double>(reader.calls - before));
                          }
                        }
                        return 0;
                      }};

std::function<Samples()> p99_of(const std::string& execution, const Words& subject) {
  return [=] {
    Samples samples;
    for (int round = 0; round < 3; ++round)
      samples.push_back({quantile(Setting{execution}.numbers_from(subject), 0.99)});
    return samples;
  };
}

const Row inline_pause{"pause from a swap, inline, p99", "ms", at_most(1), p99_of("inline", {"pauses", "swap"})};
const Row queued_pause{"pause from a swap, queued, p99", "ms", at_most(5), p99_of("queued", {"pauses", "swap"})};
const Row noise{"pause from a call that changes nothing, p99", "ms", {}, p99_of("inline", {"pauses", "none"})};
const Row from_paused{"new rate governs, from paused, p99", "ms", at_most(10), p99_of("inline", {"wakes", "paused"})};
const Row from_slow{"new rate governs, from 100 B/s, p99", "ms", at_most(10), p99_of("inline", {"wakes", "100B/s"})};
const Row queued_wake{"new rate governs, queued, p99", "ms", at_most(10), p99_of("queued", {"wakes", "paused"})};

/// A rule for each channel, and perhaps a rate.
std::string batch_for(const std::string& stack, bool has_rates, size_t count = channel_count) {
  std::string batch;
  for (size_t index = 0; index < count; ++index) {
    const std::string name = "job-" + std::to_string(index);
    const std::string queue = R"(,"queue":")" + name + '"';
    batch += (batch.empty() ? '[' : ',') +
             request("create_queue_rule", stack, queue + R"(,"match":{"job":")" + name + R"("})");
    if (has_rates) batch += ',' + request("configure_queue_service", stack, queue + R"(,"rate":"10M")");
  }
  return batch + ']';
}

const Row rules{"creating rules, 10,000 a batch", "/s", at_least(100'000), [] {
                  Samples samples;
                  for (int round = 0; round < 9; ++round) {
                    const Setting setting;
                    const std::string batch = batch_for(setting.stack, false);
                    Wire wire;
                    samples.push_back({channel_count / seconds_of([&] { wire.exchange(batch); })});
                  }
                  return samples;
                }};

const Row memory{"10,000 channels with a rule and a rate each", "MB", at_most(17), [] {
                   const Setting setting;
                   const auto resident = [&] {
                     return status_field(std::to_string(setting.daemon->pid()), "VmRSS") * 1024 / 1e6;
                   };
                   const double before = resident();
                   Wire wire;
                   wire.exchange(batch_for(setting.stack, true));
                   // Touches every counter, so that all the shared memory is resident.
                   wire.exchange(request("collect", setting.stack, ""));
                   std::this_thread::sleep_for(100ms);
                   return Samples{{resident() - before}};
                 }};

/// A line has at most 8 MiB.
const Tenfold many_channels{"making and collecting 5,000 channels", 5000, [](size_t count) {
                              const Setting setting;
                              const std::string batch = batch_for(setting.stack, false, count);
                              Wire wire;
                              const double seconds = seconds_of([&] {
                                wire.exchange(batch);
                                wire.exchange(request("collect", setting.stack, ""));
                              });
                              return Usage{seconds, peak_mebibytes(setting.daemon->pid())};
                            }};

std::function<Samples()> collecting(bool parses) {
  return [parses] {
    const Setting setting;
    Wire wire;
    wire.exchange(batch_for(setting.stack, true));
    const auto collect = [&] {
      const std::string answer = wire.exchange(request("collect", setting.stack, ""));
      if (parses) must(parse_json(answer));
    };
    Samples samples;
    for (int round = 0; round < 21; ++round) samples.push_back({seconds_of(collect) * 1e3});
    return samples;
  };
}

const Row collect{"collect of 10,000 channels", "ms", at_most(50), collecting(false)};
const Row collect_and_parse{"collect of 10,000 channels, and parsing it", "ms", {}, collecting(true)};

Samples restarts() {
  Setting setting{"queued"};
  std::vector<double> ends;
  std::vector<double> starts;
  std::jthread reader{[&] { ends = setting.numbers_from({"stalls"}); }};
  for (int round = 0; round < 15; ++round) {
    std::this_thread::sleep_for(400ms);
    ::kill(setting.daemon->pid(), SIGKILL);
    setting.daemon.reset();
    std::this_thread::sleep_for(50ms);
    starts.push_back(milliseconds(Clock::now().time_since_epoch()));
    setting.start_daemon();
  }
  std::this_thread::sleep_for(400ms);
  std::filesystem::resize_file(setting.scratch.path("file"), 0);
  reader.join();
  Samples samples;
  for (const double start : starts) {
    const auto end = std::ranges::upper_bound(ends, start);
    if (end == ends.end()) throw std::runtime_error{"the reader did not wait for the daemon"};
    samples.push_back({*end - start});
  }
  return samples;
}

const Row restart{"restart to first completed request, queued", "ms", at_most(200), restarts};

const Row overlay{"set_overlay with new rates for 10 channels", "us", {}, [] {
                    const Setting setting;
                    Wire wire;
                    Samples samples;
                    for (int round = 1; round <= 501; ++round) {
                      std::string rule_list;
                      std::string rates;
                      for (int index = 0; index < 10; ++index) {
                        const std::string name = "\"job-" + std::to_string(index) + '"';
                        rule_list.append(index == 0 ? "" : ",")
                            .append(R"({"match":{"job":)" + name)
                            .append(R"(},"channel":)" + name + '}');
                        rates += (index == 0 ? "" : ",") + name + R"(:{"rate":")" + std::to_string(round) + R"(M"})";
                      }
                      const std::string line =
                          request("set_overlay", setting.stack,
                                  R"(,"owner":"bench","term":1,"lease":"1s","limits":{},"rules":[)" + rule_list +
                                      R"(],"channels":{)" + rates + '}');
                      samples.push_back({seconds_of([&] { wire.exchange(line); }) * 1e6});
                    }
                    return samples;
                  }};

const Row top{"a 512 B read while watched, against unwatched", "ns", {}, [] {
                const std::vector<double> times = Setting{}.numbers_from({"watched"});
                Samples samples;
                for (size_t index = 0; index < times.size() / 2; ++index)
                  samples.push_back({times[times.size() / 2 + index], times[index]});
                return samples;
              }};

}  // namespace
}  // namespace weir::bench
