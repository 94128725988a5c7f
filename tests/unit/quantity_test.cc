#include <weir/quantity.hpp>

#include "tests/unit/support.hpp"

namespace weir::test {
namespace {

void expect_rate(std::initializer_list<const char*> spellings, double per_second) {
  for (const char* text : spellings) EXPECT_EQ(must(parse_byte_rate(text)).per_second, per_second) << text;
}

TEST(ByteRate, ABarePrefixIsBinary) {
  expect_rate({"50MiB/s", "50MiB", "50 mib/s", "50M", "50m", "50Mi", "50M/s", " 50MiBps "}, 52'428'800);
  expect_rate({"1.5G"}, 1'610'612'736);
  expect_rate({".5k"}, 512);
}

TEST(ByteRate, APrefixWithBIsDecimal) { expect_rate({"50MB/s", "50MBps", "50mb", "50000kB/s"}, 50'000'000); }

TEST(ByteRate, BitsAreEighths) { expect_rate({"400Mbit/s", "400Mbps", "0.4Gbps", "400000kbps"}, 50'000'000); }

TEST(ByteRate, NoUnitMeansBytes) {
  expect_rate({"52428800", "52_428_800"}, 52'428'800);
  expect_rate({"5e7", "5E+7", "500000000e-1"}, 50'000'000);
}

TEST(ByteRate, HasWordsForItsExtremes) {
  EXPECT_TRUE(must(parse_byte_rate("unlimited")).is_unlimited());
  EXPECT_TRUE(must(parse_byte_rate("Paused")).is_paused());
}

TEST(ByteRate, RunsFromOneByteToSixteenTebibytes) {
  expect_rate({"1"}, 1);
  expect_rate({"16TiB/s"}, 17'592'186'044'416);
  for (const char* text : {"0", "-1", "0.9", "1e-9", "1e30", "1e99999999999", "17592186044417"}) {
    EXPECT_THAT(error_of(parse_byte_rate(text)), HasSubstr("from 1B/s to 16TiB/s")) << text;
  }
}

TEST(ByteRate, ARefusalSaysWhatWasProbablyMeant) {
  EXPECT_THAT(error_of(parse_byte_rate("0")), AllOf(HasSubstr("unlimited"), HasSubstr("paused")));
  EXPECT_THAT(error_of(parse_byte_rate("1,5G")), HasSubstr(R"("1.5G")"));
  EXPECT_THAT(error_of(parse_byte_rate("50Mb/s")), HasSubstr(R"("50MB/s" or "50Mbit/s")"));
  for (const char* text : {"nan", "inf", "", "fast", "0x10", "5_", "5.", "50MiB/h", "5 5", "5e", "5iB"}) {
    EXPECT_THAT(error_of(parse_byte_rate(text)), HasSubstr("like 50MiB/s")) << text;
  }
}

TEST(ByteRate, OnlyASmallNumberWithNoUnitGetsAHint) {
  EXPECT_THAT(byte_rate_hint("99999").value_or(""), AllOf(HasSubstr("rsync"), HasSubstr("99999KiB/s")));
  for (const char* text : {"100000", "500B/s", "5K", "paused", "0"}) EXPECT_FALSE(byte_rate_hint(text)) << text;
}

TEST(CallRate, PrefixesAreDecimal) {
  for (const char* text : {"5000", "5000/s", "5k", "5K/s", "5_000", "5e3", "5000 iops", "5k ops/s"}) {
    EXPECT_EQ(must(parse_call_rate(text)).per_second, 5000) << text;
  }
  EXPECT_EQ(must(parse_call_rate("1.1k")).per_second, 1100);
  EXPECT_THAT(error_of(parse_call_rate("5KiB/s")), HasSubstr("unknown unit"));
}

TEST(CallRate, RunsFromAThousandthToABillion) {
  EXPECT_EQ(must(parse_call_rate("0.001")).per_second, 0.001);
  EXPECT_EQ(must(parse_call_rate("1e9")).per_second, 1e9);
  for (const char* text : {"0", "-1", "0.0009", "1000000001"}) {
    EXPECT_THAT(error_of(parse_call_rate(text)), HasSubstr("from 0.001/s to 1e9/s")) << text;
  }
}

TEST(Duration, NeedsItsUnit) {
  EXPECT_EQ(must(parse_duration("100ms")), 100ms);
  EXPECT_EQ(must(parse_duration("2s")), 2s);
  EXPECT_EQ(must(parse_duration("50us")), 50us);
  EXPECT_EQ(must(parse_duration("1.5m")), 90s);
  EXPECT_THAT(error_of(parse_duration("100")), HasSubstr(R"("100s" or "100ms")"));
  for (const char* text : {"-1s", "1e30s", "0.1ns"}) EXPECT_THAT(error_of(parse_duration(text)), HasSubstr("range"));
}

TEST(Size, MayBeZeroButNotARate) {
  EXPECT_EQ(must(parse_bytes("0")), 0_B);
  EXPECT_EQ(must(parse_bytes("128KiB")).count, 131'072U);
  EXPECT_THAT(error_of(parse_bytes("1MiB/s")), HasSubstr("unknown unit"));
  EXPECT_THAT(error_of(parse_bytes("18446744073709551616")), HasSubstr("range"));
}

TEST(Quantity, IsPrintedInTheUnitThatSuitsIt) {
  EXPECT_EQ(to_text(ByteRate{52'428'800}), "50MiB/s");
  EXPECT_EQ(to_text(ByteRate{50'000'000}), "50MB/s");
  EXPECT_EQ(to_text(CallRate{0.5}), "0.5/s");
  EXPECT_EQ(to_text(Duration{1500ms}), "1500ms");
  EXPECT_EQ(rounded_bytes(0), "0 B");
  EXPECT_EQ(rounded_bytes(1.5e9), "1.4 GiB");
  EXPECT_EQ(rounded_bytes(1'048'575), "1.0 MiB");
}

}  // namespace
}  // namespace weir::test
