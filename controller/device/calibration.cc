#include "controller/device/calibration.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>

#include <atomic>
#include <cmath>
#include <random>
#include <thread>
#include <weir/quantity.hpp>
#include <weir/request.hpp>

#include "base/descriptor.hpp"
#include "base/messages.hpp"

namespace weir::controller {
namespace {

constexpr std::array depths{1U, 2U, 4U, 8U, 16U, 32U, 64U};
constexpr std::array sizes{4_KiB, 16_KiB, 64_KiB, 256_KiB, 1_MiB};
constexpr Bytes size_for_depth = 16_KiB;
constexpr double busy_enough = 0.95;

struct alignas(4096) Block {
  std::array<uint64_t, 512> words;
};

/// Random data, since some devices compress.
std::vector<Block> noise(Bytes size) {
  std::vector<Block> blocks(size.count / sizeof(Block));
  std::mt19937_64 random{std::random_device{}()};
  for (Block& block : blocks) std::ranges::generate(block.words, std::ref(random));
  return blocks;
}

Result<> examine_place(const CalibrationOptions& options) {
  const std::string place = in_quotes(options.directory.native());
  struct statfs space {};
  if (::statfs(options.directory.c_str(), &space) != 0) return system_failure("cannot calibrate {}", place);
  if (space.f_type == TMPFS_MAGIC || space.f_type == RAMFS_MAGIC) {
    options.warn(fmt::format("warning: {} is in memory, so there is no device to measure", place));
  }
  // Some file systems, ramfs too, report no size at all.
  if (space.f_blocks > 0 && options.size.count > space.f_bavail * static_cast<uint64_t>(space.f_frsize) / 2) {
    return fail("a scratch file of {} would take over half of the free space in {}", to_text(options.size), place);
  }
  return {};
}

Result<Descriptor> open_scratch(const CalibrationOptions& options) {
  const std::string place = in_quotes(options.directory.native());
  std::string name = options.directory / ".weir-calibrate-XXXXXX";
  Descriptor file{::open(options.directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)};
  if (!file && errno == EOPNOTSUPP && (file = Descriptor{::mkostemp(name.data(), O_CLOEXEC)})) ::unlink(name.c_str());
  if (!file) return system_failure("cannot make a scratch file in {}", place);
  if (::fcntl(file.get(), F_SETFL, O_DIRECT) != 0) {
    return fail("the file system of {} has no direct I/O, so only its cache could be measured", place);
  }

  const std::vector<Block> piece = noise(1_MiB);
  for (Bytes at; at < options.size; at += 1_MiB) {
    if (::pwrite(file.get(), piece.data(), (1_MiB).count, static_cast<off_t>(at.count)) != (1_MiB).count) {
      return system_failure("cannot fill the scratch file in {}", place);
    }
  }
  if (::fdatasync(file.get()) != 0) return system_failure("cannot fill the scratch file in {}", place);
  return file;
}

/// Requests a second, at random places, from `depth` threads.
Result<double> measure(const Descriptor& file, const CalibrationOptions& options, Op op, Bytes size, unsigned depth) {
  std::atomic<uint64_t> count = 0;
  std::atomic<int> error = 0;
  std::vector<Block> buffer = noise(size);
  const auto work = [&](const std::stop_token& stop) {
    std::mt19937_64 random{std::random_device{}()};
    while (!stop.stop_requested() && error == 0) {
      const auto offset = static_cast<off_t>(random() % (options.size.count / size.count) * size.count);
      const ssize_t moved = op == Op::read ? ::pread(file.get(), buffer.data(), size.count, offset)
                                           : ::pwrite(file.get(), buffer.data(), size.count, offset);
      if (moved < 0) error = errno;
      ++count;
    }
  };
  std::vector<std::jthread> threads;
  for (unsigned thread = 0; thread < depth; ++thread) threads.emplace_back(work);
  const auto start = std::chrono::steady_clock::now();
  const uint64_t before = count;
  // A slow device may need several steps to finish enough requests.
  for (bool is_enough = false; !is_enough && error == 0; is_enough = count - before >= 2ULL * depth) {
    std::this_thread::sleep_for(options.step_time);
  }
  const double rate = static_cast<double>(count - before) /
                      std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
  for (std::jthread& thread : threads) thread.request_stop();
  threads.clear();
  if (error != 0) return fail("the scratch file failed: {}", std::generic_category().message(error));
  return rate;
}

}  // namespace

CostModel::Direction fit_cost(std::span<const CostSample> samples) {
  // Solves call/t + per_byte × size/t = 1, over all samples.
  double aa = 0;
  double ab = 0;
  double bb = 0;
  double a = 0;
  double b = 0;
  for (const auto& [size, seconds] : samples) {
    const double calls = 1 / seconds;
    const double bytes = static_cast<double>(size.count) / seconds;
    aa += calls * calls;
    ab += calls * bytes;
    bb += bytes * bytes;
    a += calls;
    b += bytes;
  }
  double call = (a * bb - b * ab) / (aa * bb - ab * ab);
  double per_byte = (b * aa - a * ab) / (aa * bb - ab * ab);
  if (!(call > 0 && per_byte > 0)) {
    call = 0;
    per_byte = b / bb;
  }
  const double unit = 1 / per_byte > 1e8 ? 1U << 20U : 1U << 10U;
  return {Duration{std::llround(call * 1e7) * 100}, ByteRate{std::max(1.0, std::round(1 / per_byte / unit)) * unit}};
}

unsigned sufficient_depth(std::span<const DepthSample> samples) {
  const double best = std::ranges::max(samples, {}, &DepthSample::calls_per_second).calls_per_second;
  return std::ranges::find_if(samples,
                              [&](const DepthSample& each) { return each.calls_per_second >= busy_enough * best; })
      ->depth;
}

Result<Calibration> calibrate(const CalibrationOptions& options) {
  if (options.size < sizes.back()) return bad_input({}, "the scratch file needs at least 1MiB");
  WEIR_TRY(examine_place(options));
  auto next_step = [&, step = size_t{0}](const std::string& doing) mutable {
    options.progress(++step, 1 + depths.size() + 2 * sizes.size(), doing);
  };
  next_step(fmt::format("writing {}", to_text(options.size)));
  const Descriptor file = WEIR_TRY(open_scratch(options));
  Calibration result;
  for (const unsigned depth : depths) {
    next_step(fmt::format("reading at depth {}", depth));
    result.depths.push_back({depth, WEIR_TRY(measure(file, options, Op::read, size_for_depth, depth))});
  }
  result.depth = sufficient_depth(result.depths);
  for (const Op op : {Op::read, Op::write}) {
    for (const Bytes size : sizes) {
      next_step(fmt::format("{} of {}", op == Op::read ? "reads" : "writes", to_text(size)));
      (op == Op::read ? result.reads : result.writes)
          .push_back({size, 1 / WEIR_TRY(measure(file, options, op, size, result.depth))});
    }
  }
  result.cost = {fit_cost(result.reads), fit_cost(result.writes)};
  return result;
}

}  // namespace weir::controller
