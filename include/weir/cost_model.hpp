// What a request costs a device, as `weir calibrate` measures it.
#pragma once

#include <weir/options.hpp>

namespace weir {

struct CostModel {
  /// A request takes `call`, plus its size over `bandwidth`.
  struct Direction {
    Duration call{};
    ByteRate bandwidth;

    static constexpr auto fields =
        std::tuple{field("call", &Direction::call, "The device's time for a request, whatever its size"),
                   required_field("bandwidth", &Direction::bandwidth, "The rate of large requests")};

    [[nodiscard]] double transfer_seconds(Bytes size) const {
      return static_cast<double>(size.count) / bandwidth.per_second;
    }
    [[nodiscard]] double seconds_for(Bytes size) const {
      return std::chrono::duration<double>{call}.count() + transfer_seconds(size);
    }
    /// For a clock. The transfer time is capped at 100,000 s, so that a tiny bandwidth cannot overflow an Instant.
    [[nodiscard]] Duration time_for(Bytes size) const {
      return call + std::chrono::round<Duration>(std::chrono::duration<double>{std::min(transfer_seconds(size), 1e5)});
    }
  };

  Direction read;
  Direction write;

  static constexpr auto fields = std::tuple{required_field("read", &CostModel::read, "The cost of reads"),
                                            required_field("write", &CostModel::write, "The cost of writes")};

  // These two give a cost as the bytes that large reads would move in the same time, so a limit on cost is a byte rate.
  [[nodiscard]] double of_call(const Direction& direction) const {
    return std::chrono::duration<double>{direction.call}.count() * read.bandwidth.per_second;
  }
  [[nodiscard]] double of_byte(const Direction& direction) const {
    return read.bandwidth.per_second / direction.bandwidth.per_second;
  }

  [[nodiscard]] Result<> check() const {
    constexpr double widest_ratio = 1000;
    for (const Direction& direction : {read, write}) {
      if (!(of_byte(direction) >= 1 / widest_ratio && of_byte(direction) <= widest_ratio) || direction.call > 1s) {
        return fail("a cost model has calls of at most 1s, and two finite bandwidths within a factor of 1000",
                    Fault::bad_input);
      }
    }
    return {};
  }
};

}  // namespace weir
