#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "probe/record/rates.h"
#include "report/documents/exports.h"
#include "report/importers/import.h"
#include "report/reading/text_file.h"
#include "report/samples.h"
#include "report/temporary_folder.h"
#include "ridgeline/error.h"
#include "support/errors.h"

namespace ridgeline::report {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using workloads::Result;

Inputs read(const std::string& text) { return import_bytes(text, "fp8x-mx4w-TP2-EP1.csv"); }
std::string result_of(const std::string& text) { return json_of(read(text)); }

void expect_refusal(const std::string& text, const std::string& message) {
  EXPECT_THAT([&] { read(text); }, fails_with<InvalidArgument>(message)) << text.substr(0, 300);
}

template <class Unit>
std::string encoded(const std::string& text, bool big_endian) {
  std::string bytes;
  const std::u8string utf8(text.begin(), text.end());
  for (const Unit unit : std::filesystem::path(utf8).string<Unit>()) {
    for (std::size_t i = 0; i < sizeof(Unit); ++i) {
      bytes += static_cast<char>(unit >> 8 * (big_endian ? sizeof(Unit) - 1 - i : i));
    }
  }
  return bytes;
}
constexpr auto utf16 = encoded<char16_t>;
constexpr auto utf32 = encoded<char32_t>;

TEST(Import, ReadsARooflineTableAndWhatItsNameSays) {
  const Result row = read(kRoofline).runs.at(0).record.rows.at(1);
  const workloads::Options options{{"ep", std::int64_t{1}}, {"tp", std::int64_t{2}}};
  EXPECT_EQ(row.which, (workloads::Case{"", "moe", {8}, "fp8x-mx4w", options}));
  EXPECT_EQ(row.flops, 16e6);
  EXPECT_EQ(row.bytes, 6e5);
  EXPECT_EQ(row.timing.median_us, 2.5005);
}

TEST(Import, ReadsAMarkdownTableAndItsCaption) {
  const auto run = read(kMarkdown + "\n| Other | Table |\n|---|---|\n| 1 | 2 |\n").runs.at(0);
  EXPECT_EQ(run.title, "Morning run");
  EXPECT_EQ(run.record.meta.device, "NVIDIA GeForce RTX 4090");
  EXPECT_EQ(run.record.meta.utc, "2026-03-01T08:00:00.5+00:00");
  EXPECT_EQ(run.record.meta.load_after.busy_percent, 9);
  ASSERT_EQ(run.record.rows.size(), 2);
  EXPECT_EQ(run.record.rows[0].which, (workloads::Case{"", "softmax", {16, 100}, "fp16"}));
  EXPECT_EQ(run.record.rows[0].cache, "cold");
  EXPECT_THAT(result_of(kMarkdown), HasSubstr(R"("variant":"mine","baseline":"torch","cases":1,"geometric_mean":4,)"));
  EXPECT_EQ(read(with(kMarkdown, "(us)", "[ms]")).runs.at(0).record.rows.at(0).timing.median_us, 1500);
}

TEST(Import, TakesNoRatioBetweenRowsThatNameNoCase) {
  EXPECT_THAT(result_of("| CUDA variant | Median (µs) |\n|-|-|\n| add | 1 |\n| softmax | 2 |\n"),
              HasSubstr(R"("summary":[])"));
}

TEST(Import, FindsTritonsTablesAmidOtherOutput) {
  const std::vector<ProviderTable> tables = read(kTriton).provider_tables;
  ASSERT_EQ(tables.size(), 2);
  EXPECT_EQ(tables[0].title, "gemm");
  EXPECT_EQ(tables[0].size_name, "M = N = K");
  EXPECT_THAT(tables[0].providers, ElementsAre("Vendor", "Mine [FP16]"));
  EXPECT_EQ(tables[0].rows.at(1).size, 256);
  EXPECT_THAT(tables[0].rows.at(1).values, ElementsAre(8.25, std::nullopt));
  EXPECT_THAT(tables[1].providers, ElementsAre("Torch Native", "Mine"));
  EXPECT_EQ(tables[1].unit, "GB/s");
}

TEST(Import, TellsSizesFromRoundedValuesInASavedTable) {
  const ProviderTable table =
      read(",M,K,Vendor,Mine,Remark\n0,64,32,10,20,\n1,128,32,30,40,hot\n").provider_tables.at(0);
  EXPECT_THAT(table.size_names, ElementsAre("M", "K"));
  EXPECT_THAT(table.rows.at(1).values, ElementsAre(30, 40));
}

TEST(Import, LeavesOutColumnsOfRatios) {
  for (const char* text : {"N,Mine,Vendor,Speed-up\n64,30.5,10.5,3\n128,40.5,20.5,2\n",
                           "N,Mine,gain (%),Vendor\n64,30.5,190.5,10.5\n128,40.5,97.6,20.5\n",
                           "N,Mine/Vendor,Mine,Vendor\n64,2.9,30.5,10.5\n128,2.0,40.5,20.5\n",
                           "N,Mine,Vendor,how much\n64,30.5,10.5,2.90\n128,40.5,20.5,1.98\n"}) {
    const ProviderTable table = read(text).provider_tables.at(0);
    EXPECT_THAT(table.providers, ElementsAre("Mine", "Vendor")) << text;
    EXPECT_THAT(table.size_names, ElementsAre("N")) << text;
    EXPECT_EQ(table.ratios.size(), 1) << text;
  }
  EXPECT_THAT(read("gqa_ratio,A speedup,B speedup\n1,1.5,2.5\n4,1.25,2.25\n").provider_tables.at(0).providers,
              ElementsAre("A speedup", "B speedup"));
}

TEST(Import, TakesNoTwoQuantitiesForProviders) {
  expect_refusal("N,Samples,GPU Time (sec)\n64,100,0.5\n128,80,0.75\n",
                 "line 1: 'Samples' and 'GPU Time (sec)' measure");
  expect_refusal("N,mine_ms,mine_tflops\n64,0.5,1.5\n", "measure different things");
}

TEST(Import, DropsNoRowForItsQuotesOrItsDelimiter) {
  const std::string table = "N,Mine,Vendor\n64,1.5,2.5\n128,3.5,4.5\n256,5.5,6.5\n";
  expect_refusal(with(table, "64", "\"64"), "line 2: a stray quote");
  expect_refusal(with(table, "128", "\"128"), "line 3: a stray quote");
  expect_refusal(with(table, "256,5.5,6.5", "\"256,5.5,6.5\""), "line 4: a stray quote");
  expect_refusal(with(with(table, ",", " "), "128", "\"128"), "line 3: a stray quote");
  expect_refusal(with(table, "3.5", "\"3.5"), "line 3: a quote is not closed");
  expect_refusal(with(table, "128,3.5,4.5", "128;3.5;4.5"), "line 3: this row's cells are not parted");
  expect_refusal(kRoofline + "\"16,1,2,3\n", "line 4: a stray quote");
  expect_refusal("op,variant,median_us\nadd,a,1\n\"add,b,2\n", "line 3: a stray quote");
  expect_refusal("op,variant,median_us\nadd,5\" tile,1\n", "line 2: a quote is not closed");
}

TEST(Import, DropsNoRowWhereverOneOrTwoQuotesStray) {
  const auto row_count = [](const Inputs& inputs) {
    return inputs.runs.empty() ? inputs.provider_tables.at(0).rows.size() : inputs.runs[0].record.rows.size();
  };
  for (const std::string table : {"N,A,B\n64,1.5,2.5\n128,3.5,4.5\n# again\n256,5.5,6.5\n512,7.5,8.5\n",
                                  "op,variant,median_us\nadd,a,1\nadd,b,2\n# again\nadd,c,3\nadd,d,4\n"}) {
    for (const char* delimiter : {",", ";", "\t", " "}) {
      const std::string sound = with(table, ",", delimiter);
      for (std::size_t first = sound.find('\n') + 1; first < sound.size(); ++first) {
        for (std::size_t second = first; second <= sound.find('\n', first) + 1; ++second) {
          std::string text = sound;
          if (second <= sound.find('\n', first)) text.insert(second, "\"");
          text.insert(first, "\"");
          try {
            EXPECT_EQ(row_count(read(text)), 4) << text;
          } catch (const InvalidArgument& refusal) {
            EXPECT_THAT(refusal.what(), testing::StartsWith("line ")) << text;
          }
        }
      }
    }
  }
}

TEST(Import, UnquotesCellsAsSpreadsheetsQuoteThem) {
  const auto variant = [](const std::string& cell) {
    return read("op,median_us,variant\nadd,1," + cell + "\n").runs.at(0).record.rows.at(0).variant;
  };
  EXPECT_EQ(variant(R"( "a, b; c|d" )"), "a, b; c|d");
  EXPECT_EQ(variant(R"("5"" tile")"), "5\" tile");
  EXPECT_EQ(variant("\"mine\nagain\""), "mine");
  EXPECT_EQ(variant(R"(my "best" one)"), "my \"best\" one");
  EXPECT_EQ(result_of("the \"quick run\n" + kRoofline + "took 5\" or so\n"),
            result_of("the \"quick run\n" + kRoofline));
}

TEST(Import, ReadsCutlassProfilersCsv) {
  const std::vector<Result> rows = read("CSV Results:\n\n" + kCutlass).runs.at(0).record.rows;
  ASSERT_EQ(rows.size(), 4);
  EXPECT_EQ(rows[1].which,
            (workloads::Case{"", "matmul", {64, 32, 16}, "bf16", {{"a", "bf16:row"}, {"b", "bf16:column"}}}));
  EXPECT_EQ(rows[1].variant, "narrow");
  EXPECT_EQ(rows[1].kernel, "split_k_slices=2");
  EXPECT_EQ(rows[1].timing.median_us, 2);
  EXPECT_EQ(rows[1].flops, 65536);
  EXPECT_EQ(rows[2].status, workloads::Status::wrong);
  EXPECT_EQ(rows[3].status, workloads::Status::skipped);
  const std::string convolution =
      "Provider,OperationKind,Operation,n,h,w,c,k,r,s,Activation,Runtime\nCUTLASS,conv2d,f,1,9,8,4,2,3,3,f16:nhwc,0."
      "5\n";
  EXPECT_EQ(read(convolution).runs.at(0).record.rows.at(0).which,
            (workloads::Case{"", "conv2d", {1, 9, 8, 4, 2, 3, 3}, "fp16", {{"activation", "f16:nhwc"}}}));
  expect_refusal(with(kCutlass, "Runtime", "Took"), "line 1: a table of cutlass_profiler needs the column runtime");
}

TEST(Import, ReadsLigersTimesAndKeepsItsCardsAndConfigsApart) {
  const std::vector<report::Run> runs = read(kLiger).runs;
  ASSERT_EQ(runs.size(), 2);
  const std::vector<Result>& rows = runs[0].record.rows;
  ASSERT_EQ(rows.size(), 3);
  const workloads::Options options{{"B", std::int64_t{4}}, {"mode", "forward"}, {"over", "T"}};
  EXPECT_EQ(rows[0].which, (workloads::Case{"", "swiglu", {512}, "fp16", options}));
  EXPECT_EQ(rows[0].timing.median_us, 250);
  EXPECT_DOUBLE_EQ(rows[0].timing.spread, 0.4);
  EXPECT_THAT(result_of(kLiger), HasSubstr(R"("variant":"liger","baseline":"huggingface","cases":1,)"));
  EXPECT_EQ(runs[1].record.meta.device, "NVIDIA L4");
  EXPECT_EQ(runs[1].record.rows.at(0).status, workloads::Status::skipped);
  expect_refusal(with(kLiger, "speed,ms", "speed,tokens/s"), "line 2: 'tokens/s' names no unit of time");
  const std::string nested = with(kLiger, "{}", R"("{""c"": {""b"": [1.5, null], ""a"": true}}")");
  EXPECT_EQ(read(nested).runs.at(1).record.rows.at(0).which.options.at("c"),
            workloads::OptionValue("a:true,b:1.5,none"));
  expect_refusal(with(kLiger, "{}", "[]"), "line 6: the config is '[]'");
}

TEST(Import, ReadsNvbenchsStates) {
  const std::vector<report::Run> runs = read(kNvbench).runs;
  ASSERT_EQ(runs.size(), 2);
  const Result& row = runs[0].record.rows.at(0);
  EXPECT_EQ(row.which, (workloads::Case{"", "reduce", {512}, "", {{"T", "F32"}}}));
  EXPECT_DOUBLE_EQ(row.timing.median_us, 2);
  EXPECT_EQ(row.cache, "cold");
  EXPECT_EQ(row.bytes, 2048);
  EXPECT_EQ(runs[1].record.meta.device, "NVIDIA L4");
  EXPECT_EQ(runs[1].record.rows.at(0).reason, "no room");
  EXPECT_EQ(read(with(kNvbench, "nv/cold", "other")).runs.at(0).record.rows.at(0).cache, "warm");
  expect_refusal(with(kNvbench, "2e-06", "soon"),
                 "benchmarks[0].states[0].summaries[1].data[0]: nv/cold/time/gpu/mean is 'soon'");
}

TEST(Import, ReadsATableOfPandasWithItsIndex) {
  const char* const sparse = R"(                   median_us
op  shape variant
add 8x4   mine           1.5
          torch          3.0
)";
  const std::string times = "op,shape,variant,median_us\nadd,8x4,mine,1.5\nadd,8x4,torch,3.0\n";
  for (const char* text :
       {",op,shape,variant,median_us\n0,add,8x4,mine,1.5\n1,add,8x4,torch,3.0\n",
        "    op shape variant  median_us\n0  add   8x4    mine        1.5\n1  add   8x4   torch        3.0\n",
        "     op   shape variant  median_us\n17  add  (8, 4)    mine        1.5\n4   add  (8, 4)   torch        3.0\n",
        "op shape variant median_us\n0 add 8x4 mine 1.5\n1 add 8x4 torch 3.0\n", sparse}) {
    EXPECT_EQ(result_of(text), result_of(times)) << text;
  }
  const std::string values = "N,Mine,Vendor\n64,1.5,2.5\n128,3.5,4.5\n";
  for (const char* text :
       {"     N  Mine  Vendor\n7   64   1.5     2.5\n2  128   3.5     4.5\n",
        "     Mine  Vendor\nN                \n64    1.5     2.5\n128   3.5     4.5\n",
        "     Mine  Vendor\n64    1.5     2.5\n128   3.5     4.5\n",
        "provider  Mine  Vendor\nN\n64         1.5     2.5\n128        3.5     4.5\n",
        ",Mine,Vendor\n64,1.5,2.5\n128,3.5,4.5\n", "index,N,Mine,Vendor\n0,64,1.5,2.5\n1,128,3.5,4.5\n"}) {
    EXPECT_EQ(result_of(text), result_of(values)) << text;
  }
  EXPECT_EQ(
      result_of("   x    flops   bytes  time_ns\n0  4  8000000  500000   2000.0\n1  8  16000000  600000   2500.5\n"),
      result_of(kRoofline));
}

TEST(Import, RefusesWhatPandasCut) {
  expect_refusal("    op  ... median_us\n0  add  ...       1.5\n\n[1 rows x 9 columns]\n",
                 "line 1: pandas left out columns");
  expect_refusal(
      "     op variant  median_us\n0   add    mine        1.5\n..  ...     ...        ...\n70  add    mine        "
      "2.5\n",
      "line 3: pandas left out rows");
  expect_refusal("    N  Mine\n0  64   1.5\n..  ...  ...\n", "line 3: pandas left out rows");
  expect_refusal("    N  Mine  \\\n0  64   1.5   \n\n   Vendor\n0     2.5\n", "line 1: pandas wrapped");
  expect_refusal("    A    B  \\\nN\n64  1.5  2.5\n\n      C    D\nN\n64  3.5  4.5\n", "line 1: pandas wrapped");
  expect_refusal(" op  ... median_us\nadd  ...       1.5\n", "line 1: pandas left out columns");
  EXPECT_EQ(result_of("compiling add ... done\ncompiling mul ... done\n" + kRoofline), result_of(kRoofline));
}

TEST(Import, ReadsGpubenchsLog) {
  const probe::Record card = read(kGpubenchLog).gpubench_cards.at(0);
  EXPECT_EQ(card.host, "rack");
  EXPECT_EQ(card.card.power_limit_w, 140);
  EXPECT_EQ(card.best(probe::Test::fp16)->rate, 49.15);
  EXPECT_NEAR(*probe::percent_of_full_rate(card.card, *card.best(probe::Test::fp16)), 100, 0.01);
  EXPECT_EQ(card.best(probe::Test::fp16_acc16)->power_w, 121.5);
  EXPECT_EQ(card.best(probe::Test::int8)->rate, 90);
  EXPECT_EQ(card.best(probe::Test::int8_b_row_major)->rate, 20);
  EXPECT_EQ(card.best(probe::Test::dram)->sm_mhz, 1800);
  EXPECT_EQ(card.best(probe::Test::fp8), nullptr);
}

TEST(Import, KnowsTheModelOfAGpubenchId) {
  const probe::Record card = read(kGpubenchJson).gpubench_cards.at(0);
  EXPECT_EQ(card.card.name, "NVIDIA RTX A4000");
  EXPECT_NEAR(*probe::percent_of_healthy(card, *card.best(probe::Test::fp16)), 49.3, 0.1);
  EXPECT_EQ(card.best(probe::Test::dram)->sm_mhz, std::nullopt);
}

TEST(Import, EveryFormatSurvivesEveryEncodingAndLineEnd) {
  for (const std::string& text :
       {kBench, kProbe, kRoofline, kMarkdown, kTriton, kGpubenchJson, kGpubenchLog, kCutlass, kLiger, kNvbench}) {
    const std::string windows = with(text, "\n", "\r\n");
    for (const std::string& saved :
         {"\uFEFF" + text, windows, with(text, "\n", "\r"), with(text, "\n", " \n\n"), with(text, " ", "\u00A0"),
          with(text, "\n", "\x1B[0m\n\x1B[1;32m"), "```\n" + text + "```\n", text.substr(0, text.size() - 1),
          utf16("\uFEFF" + windows, false), utf16("\uFEFF" + text, true), utf32("\uFEFF" + text, false),
          utf32("\uFEFF" + windows, true)}) {
      EXPECT_EQ(result_of(saved), result_of(text));
    }
  }
}

TEST(Import, DecodesEveryCharacterWithOrWithoutAMark) {
  const std::string text = "a \u00B5 \u2500 \U0001F680\n";
  for (const std::string& marked : {text, "\uFEFF" + text}) {
    for (const std::string& saved :
         {marked, utf16(marked, false), utf16(marked, true), utf32(marked, false), utf32(marked, true)}) {
      EXPECT_EQ(decoded(saved), text);
    }
  }
}

TEST(Import, NamesTheLineOfWhatIsNotUnicode) {
  expect_refusal(with(kMarkdown, "(us)", "(\xB5s)"), "line 3: this is not UTF-8, UTF-16 or UTF-32; save the file as");
  for (const char* bytes : {"\xE2\x94", "\xC0\x80\n", "\xED\xA0\x80\n"}) {
    expect_refusal(kRoofline + bytes, "line 4: this is not UTF-8");
  }
  const std::string wide = utf16("\uFEFF" + kRoofline, false);
  expect_refusal(wide + "\x3D\xD8", "line 4: this is not UTF-8");  // half of a surrogate pair
  expect_refusal(wide + "1", "line 4: the file is cut short inside a character");
  expect_refusal(kRoofline + utf16("16,1,2,3\n", false), "line 4: there is a zero byte");  // as PowerShell appends
  expect_refusal(kRoofline + std::string(8, '\0'), "line 4: there is a zero byte");
  expect_refusal("PK\3\4", "it is a workbook");
}

TEST(Import, ANameInAnotherLetterCaseIsTheSameName) {
  std::string text = with(kBench, "\"ridgeline\"", "\"Ridgeline\"");
  text.replace(text.rfind("matmul"), 6, " MatMul");
  EXPECT_EQ(result_of(text), result_of(kBench));
  EXPECT_EQ(result_of(with(with(kBench, "\"rows\"", "\"Rows\""), "\"op\"", "\"OP\"")), result_of(kBench));
}

TEST(Import, ATableSurvivesSpreadsheetsAndEditors) {
  for (const char* saved : {
           "x;flops;bytes;time_ns\n4;8.000.000;500.000;2.000\n8;1,6E+07;600.000;2.500,5\n",
           "x\tflops\tbytes\ttime_ns\n4\t8 000 000\t500000\t2000\n8\t16000000\t600000\t2500,5\n",
           " x     flops   bytes  time_ns\n 4   8000000  500000     2000\n 8  16000000  600000   2500.5\n",
           "Time (ns),X,Bytes,FLOPS,note\n2000,4,500000,8000000,\n2500.5,8,600000,16000000,again\n",
           "sep=,\nRun 3,,,\n,,,\nx,flops,bytes,time_ns\n4,8e6,5e5,\"2,000\"\n8,16e6,6e5,\"2,500.5\"\n",
           "x,flops,bytes,time_ns\n4,8e6,5e5,2000\n,,,\n# more\n8,16e6,6e5,2500.5\nEnd\n",
           "x,flops,bytes,time_ns\n-,FLOP,B,ns\n4,8e6,5e5,2000\n8,16e6,6e5,2500.5\n",
           ",x,flops,bytes,time_ns,\n0,4.0,8e6,5e5,2000,\n1,8.0,16e6,6e5,2500.5\n",
       }) {
    EXPECT_EQ(result_of(saved), result_of(kRoofline)) << saved;
  }
}

TEST(Import, NamesThePlaceAndCauseOfDamagedJson) {
  expect_refusal(kBench.substr(0, kBench.find("cublaslt")), "line 7: the JSON is cut short");
  expect_refusal(kBench.substr(0, kBench.rfind("\n]")), "line 7: the JSON is cut short");
  expect_refusal(with(kBench, "2, \"spread\"", "2 \"spread\""), "line 7: this is not valid JSON");
  expect_refusal(with(kBench, "\"median_us\": 2", "\"median_us\": 0"),
                 "rows[1]: median_us is 0, but must be above zero");
  expect_refusal(with(kBench, "\"median_us\": 4", "\"median_us\": \"4\""),
                 "rows[0].median_us: it must be a number, but its type is string");
  expect_refusal(with(kBench, "\"median_us\": 4", "\"spread\": 4"), "rows[0]: 'spread' is given twice");
  expect_refusal(with(kBench, "\"bytes\"", "\"Spread\""), "rows[0]: 'spread' is given twice");
  expect_refusal(with(kBench, "8, 8]", "8, 8.5]"), "rows[0].shape[2]: it is 8.5, but must be a whole number");
  expect_refusal(with(kBench, "\n]}", ", 7]}"), "rows[2]: it must be an object");
  expect_refusal(with(kBench, "35", "true"), "meta.load_before.busy_percent: it must be a number");
  expect_refusal(with(kBench, "2e9", "2e999"), "line 5: this is not valid JSON: number overflow");
  expect_refusal(R"({"a\u001b": {"b": 1, "b": 2}})", "a\uFFFD: 'b' is given twice");
  expect_refusal(with(kBench, "\"op\"", "\"operation\""), "rows[0]: 'op' is missing");
  expect_refusal(with(with(kBench, "\"op\"", "\"operation\""), "n\": 1", "n\": 2"), "the file has version 2");
  expect_refusal(with(kProbe, "2900", "-1"), "cards[0].measurements[1].rate must");
  expect_refusal(with(kGpubenchJson, "TFLOPS", "GFLOPS"), "cards[0].best.fp16: fp16 is in 'GFLOPS'");
  expect_refusal("[{}]", "names no 'format'");
}

TEST(Import, NamesTheLineAndCauseOfADamagedTable) {
  expect_refusal(kRoofline + "16,32000", "line 4: the row is cut short");
  expect_refusal(kRoofline + "16", "line 4: the row is cut short");
  expect_refusal(kRoofline + "16,32000000,700000,30", "line 4: the file seems cut short");
  expect_refusal(kRoofline + "16,1,2,3,5\n", "line 4: the row is too long");
  expect_refusal(kRoofline + "#REF!,1,2,3\n", "line 4: x is '#REF!', not a number");
  expect_refusal("M,N,Mine\n64,64,1.5\n,128,2.5\n", "line 3: M is empty");
  expect_refusal("M,Vendor,Mine\nrows,us,ms\n64,1.5,2.5\n", "line 2: either this line or the one before");
  expect_refusal(kRoofline + "16,many,2,3\n", "line 4: flops is 'many', not a number");
  expect_refusal(kRoofline + "16,1,2,\"3,5\"\n", "line 4: '3,5' needs ',' as the decimal mark, but line 3");
  expect_refusal("x;flops;bytes;time_ns\n1;2;3;1.234\n", "line 2: time_ns is '1.234', which could");
  expect_refusal("x,flops,time_ns\n1,2,3\n", "line 1: a roofline table needs the columns");
  expect_refusal("x,flops,bytes,time_ns\n", "line 1: no rows follow");
  expect_refusal(with(kMarkdown, " (us)", ""), "line 3: 'Median' names no unit");
  expect_refusal(kMarkdown + "| add | 4 | float16 | mine | 1.5 | 1.0", "line 7: the row is cut short");
  expect_refusal(with(kTriton, " NaN", ""), "line 6: the row is cut short");
  expect_refusal(with(kTriton, "Vendor", "Some Vendor"), "line 4: cannot match 6 names to the 5 values");
  expect_refusal(kGpubenchLog + "FP64 matmul  0.3", "line 10: the line is cut short");
  expect_refusal(" \n", "the file is empty");
  expect_refusal("Dear all,\nthe card is fast.\n", "no results follow");
}

TEST(Import, CountsEachRowsValuesApartAndNestsToItsLimit) {
  const std::string many = "\"more\": [" + with(std::string(1'100'000, '.'), ".", "0,") + "0], \"suite\"";
  EXPECT_EQ(result_of(with(kBench, "\"suite\"", many)), result_of(kBench));
  const auto nested = [](std::size_t depth) {
    return with(kBench, "\"meta\"", "\"more\": " + std::string(depth, '[') + std::string(depth, ']') + ", \"meta\"");
  };
  EXPECT_EQ(result_of(nested(31)), result_of(kBench));
  expect_refusal(nested(32), "[0]: it nests deeper than the limit of 32");
}

TEST(Import, RefusesPastItsLimits) {
  expect_refusal(std::string(100000, '['), "nests deeper than the limit of 32");
  expect_refusal("{\"a\":[" + with(std::string(2'000'001, '.'), ".", "0,"), "more values than the limit");
  expect_refusal(with(kBench, "matmul", std::string(201, 'm')), "longer than the limit of 200 bytes");
  expect_refusal(std::string(2 << 20, 'a'), "line 1: it is longer than the limit of 1 MiB");

  const TemporaryFolder folder;
  std::ofstream(folder.path() / "huge").close();
  std::filesystem::resize_file(folder.path() / "huge", kLargestFile + 1);
  EXPECT_THAT([&] { read_bytes(folder.path() / "huge"); }, fails_with<InvalidArgument>("limit of 512 MiB"));
  EXPECT_THAT([] { read_bytes("/dev/zero", 1 << 20); }, fails_with<InvalidArgument>("limit of 1 MiB"));
}

}  // namespace
}  // namespace ridgeline::report
