#pragma once

#include <weir/cost_model.hpp>
#include <weir/module.hpp>

#include "share.hpp"

namespace weir::labmods {

/// Limits the rate of requests: first by their channel's limits, then by the stack's limits.
struct TokenBucket {
  static constexpr auto name = "token_bucket";
  static constexpr auto help = "Limits bytes and calls a second, for the stack and for each channel";
  static constexpr auto takes = Kind::any;
  static constexpr auto role = Role::limits;
  static constexpr bool runs_inline = true;
  static constexpr bool repeatable = true;

  struct Limits {
    ByteRate rate;
    ByteRate read;
    ByteRate write;
    CallRate iops;
    CallRate meta;
    std::optional<Located<Bytes>> burst;

    static constexpr auto fields =
        std::tuple{field("rate", &Limits::rate, "Bytes read and written together"),
                   field("read", &Limits::read, "Bytes read"),
                   field("write", &Limits::write, "Bytes written"),
                   field("iops", &Limits::iops, "Read, write and sync calls a second"),
                   field("meta", &Limits::meta, "Metadata calls a second"),
                   field("burst", &Limits::burst, "The bytes that idle time may earn; 50 ms of each rate if left out")};
  };

  struct Options : Limits {
    Named<Limits> channels;
    std::optional<Located<CostModel>> cost;
    std::optional<bool> pooled;

    static constexpr auto fields = std::tuple_cat(
        Limits::fields,
        std::tuple{
            field("channels", &Options::channels, "Each channel's own limits"),
            field("cost", &Options::cost,
                  "Every `rate` then counts the bytes that large reads would move in a request's time"),
            field("pooled", &Options::pooled,
                  "The channels that a `per` rule makes share their parent's limits, instead of each having them")});
  };

  /// The five things that can be limited, in the order of Limits.
  enum Meter : uint8_t { all_bytes, read_bytes, written_bytes, data_calls, metadata_calls, meter_count };

  struct Level {
    std::array<Limit, meter_count> limits;
    std::array<Bucket, meter_count> buckets;
  };

  /// What `rate` charges for a read or a write, beyond one token for each byte. All zeroes means no surcharge.
  struct Surcharge {
    static constexpr int64_t whole = 1 << 16;

    std::atomic<Tokens> for_call;
    /// In units of 1/`whole` token; negative if writes are faster than reads.
    std::atomic<int64_t> for_byte;
  };

  struct Shared : Level {
    std::array<Surcharge, 2> surcharges;  ///< By Op::read and Op::write.
    std::atomic<bool> has_several_channels;
    std::atomic<bool> is_pooled;
  };

  struct PerChannel : Level {
    std::array<Share, meter_count> shares;
    /// If false, a channel that a `per` rule created uses its parent's limits.
    std::atomic<bool> has_own_limits;
  };

  struct Scratch {
    enum class Held : uint8_t { nothing, in_bucket, in_share };

    Tokens ticket;
    uint32_t resets;
    uint8_t gate;
    Held held;
    /// The request pays into the buckets of its channel's parent.
    bool is_pooled;
  };

  static Result<> configure(const Options& options, Setup& setup);
  static void activate(const Options& options, Context& context, const std::map<std::string, ChannelId>& channels);

  static Verdict submit(const Request& request, Context& context);
  static void cancel(const Request& request, Context& context);
  static void refund(const Request& request, Context& context, Cost unused, Cost lease);
  static Cost spare(const Request& request, Context& context);
  static void lend(const Request& request, Context& context, Cost lease);
};

}  // namespace weir::labmods
