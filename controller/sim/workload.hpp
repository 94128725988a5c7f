// A workload file: periodic jobs, a generator of them, or scripted demands. Times are in seconds.
#pragma once

#include <weir/options.hpp>

namespace weir::controller {

/// A number of seconds, or a duration with its unit.
struct Seconds {
  double value = 0;
  Position where{};
};

/// Each iteration computes, and then does I/O that takes `io` when it has the device to itself.
struct PeriodicJob {
  Located<std::string> name;
  Seconds release;
  Seconds compute;
  Seconds io;
  Located<uint64_t> iterations;

  static constexpr auto fields = std::tuple{
      required_field("name", &PeriodicJob::name, "Its name"), field("release", &PeriodicJob::release, "When it starts"),
      required_field("compute", &PeriodicJob::compute, "Each iteration's computing"),
      required_field("io", &PeriodicJob::io, "Each iteration's I/O, alone on the device"),
      required_field("iterations", &PeriodicJob::iterations, "How many")};

  [[nodiscard]] double period() const { return compute.value + io.value; }
};

/// The generator of the IO-Sets paper.
struct Generator {
  struct Group {
    Located<uint32_t> count;
    Seconds period;
    Located<double> spread{0.1};

    static constexpr auto fields = std::tuple{required_field("count", &Group::count, "The number of jobs"),
                                              required_field("period", &Group::period, "Their mean iteration time"),
                                              field("spread", &Group::spread, "Its standard deviation, over the mean")};
  };

  Located<double> stress{0.8};
  Seconds horizon{20000};
  std::vector<Group> groups;

  static constexpr auto fields =
      std::tuple{field("stress", &Generator::stress, "The sum of the jobs' parts of time in I/O"),
                 field("horizon", &Generator::horizon, "How long each job would run alone"),
                 required_field("groups", &Generator::groups, "Jobs of like periods")};
};

struct Demand {
  Located<std::string> channel;
  std::string node = "local";
  std::optional<Located<std::string>> share;
  Seconds from;
  std::optional<Seconds> to;
  ByteRate rate;
  std::optional<Bytes> volume;
  Located<Bytes> size{128_KiB};
  Located<uint32_t> depth{8};

  static constexpr auto fields =
      std::tuple{required_field("channel", &Demand::channel, "A policy, POLICY/VALUE, or default"),
                 field("node", &Demand::node, "Where it runs"),
                 field("share", &Demand::share, "By default, its policy's first"),
                 field("from", &Demand::from, "When it starts"),
                 field("to", &Demand::to, "When it stops"),
                 field("rate", &Demand::rate, "The most that it would read"),
                 field("volume", &Demand::volume, "It stops once it has read this much"),
                 field("size", &Demand::size, "Of each call"),
                 field("depth", &Demand::depth, "With a `device`: the most calls that it has in flight")};
};

/// The storage behind each share. It serves in order.
struct SimulatedDevice {
  struct Change {
    Seconds at;
    Located<ByteRate> rate;

    static constexpr auto fields = std::tuple{required_field("at", &Change::at, "When"),
                                              required_field("rate", &Change::rate, "Its speed from then on")};
  };

  Located<ByteRate> rate;
  Seconds latency{0.001};
  std::vector<Change> changes;

  static constexpr auto fields = std::tuple{required_field("rate", &SimulatedDevice::rate, "Its speed"),
                                            field("latency", &SimulatedDevice::latency, "Of a call while it is idle"),
                                            field("changes", &SimulatedDevice::changes, "Of its speed, in order")};
};

struct Workload {
  Located<uint32_t> version{1};
  Located<std::vector<Seconds>> window;
  std::vector<PeriodicJob> jobs;
  std::optional<Generator> generate;
  Located<double> noise{0};
  uint64_t seed = 1;
  std::vector<Demand> demands;
  std::optional<SimulatedDevice> device;

  static constexpr auto fields = std::tuple{
      field("version", &Workload::version, "The format's version"),
      required_field("window", &Workload::window, "The seconds over which the metrics are taken"),
      field("jobs", &Workload::jobs, "Periodic jobs"),
      field("generate", &Workload::generate, "Makes more of them at random"),
      field("noise", &Workload::noise, "Each phase, or the device's speed, is off by up to this part"),
      field("seed", &Workload::seed, "Of the generator and the noise"),
      field("demands", &Workload::demands, "Scripted traffic, for a policy file"),
      field("device", &Workload::device, "What serves the demands; without it, a share delivers its capacity at once")};

  [[nodiscard]] double begin() const { return window.value.front().value; }
  [[nodiscard]] double end() const { return window.value.back().value; }
};

bool is_workload_file(const Value& document);
Result<Workload> read_workload(const Value& document, Warnings& warnings);
Value normal_form(const Workload& workload);
OptionInfo describe_workload_file();

/// The jobs that the file lists, and the jobs that it generates from its seed.
Result<std::vector<PeriodicJob>> jobs_of(const Workload& workload);

/// The length of one phase. It depends on the seed alone, so every policy meets the same noise.
double phase_length(const Workload& workload, double mean, size_t job, uint64_t phase);

/// What a job did inside the window, in seconds of running alone.
struct Progress {
  double compute = 0;
  double io = 0;
};

/// As the IO-Sets paper defines them.
struct Metrics {
  double utilization = 0;
  double max_stretch = 0;
  double io_slowdown = 0;
};

Metrics metrics_of(double window_seconds, std::span<const Progress> jobs);

}  // namespace weir::controller

template <>
struct weir::Codec<weir::controller::Seconds> {
  static Result<controller::Seconds> read(const Value& value, Warnings& warnings);
  static Value write(const controller::Seconds& option) { return option.value; }
  static OptionInfo describe() { return {.type = "seconds"}; }
};
