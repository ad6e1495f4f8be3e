package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shardgene/shardgene/cmd/shardgene/internal/input"
	"github.com/shardgene/shardgene/cmd/shardgene/internal/skew"
	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/router"
	"github.com/shardgene/shardgene/shard/config"
)

const (
	barWidth = 24
	// genesShown keeps the histogram of a wide layout to its busiest genes.
	genesShown = 64
)

func (c *cli) skewCommand() *cobra.Command {
	var shards int
	cmd := &cobra.Command{
		Use:   "skew [FILE]",
		Short: "Show how real user ids spread over genes and shards",
		Long: "Show how real user ids spread over genes and shards, by modulo and by hash.\n" +
			"That choice is permanent, so make it on an export of your own ids. It needs no config.",
		Example: "  shardgene skew users.csv --column id\n  mysql -Ne 'SELECT id FROM users' shop | shardgene skew --gene-bits 6 --shards 8",
		Args:    cobra.MaximumNArgs(1),
	}
	cmd.Flags().IntVar(&shards, "shards", 0, "the number of shards (default: the config's, or 4)")
	src, flags := addSourceFlags(cmd, false), addLayoutFlags(cmd)
	src.addTextFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		layout, file, err := c.layout(flags)
		if err != nil {
			return err
		}
		names, r, err := plannedShards(layout, file, shards)
		if err != nil {
			return err
		}
		src.file = strings.Join(args, "")
		src.wantUsers(file)
		src.Usual = append(src.Usual, "id")
		tally := skew.NewTally(layout)
		err = src.each(cmd.Context(), c, nil, func(v input.Value) error {
			if src.Text {
				return tally.AddText(v.Text)
			}
			return tally.Add(v.N)
		})
		if src.failures > 0 {
			return errors.New("a histogram without the bad values could mislead; correct them, or add --text if the ids are strings")
		}
		if err != nil {
			return err
		}
		report := tally.Report(names, r.Destinations())
		return emit(c, report, func() { c.showSkew(report) })
	}
	return cmd
}

func plannedShards(layout orderno.Layout, file *config.File, count int) (names []string, r *router.Router, err error) {
	genes := layout.Capacity().Genes
	switch {
	case count < 0 || count > genes:
		return nil, nil, fmt.Errorf("--shards is %d, and the layout has room for 1 to %d; choose more --gene-bits", count, genes)
	case count == 0 && file != nil:
		for _, s := range file.Shards {
			names = append(names, s.Name)
		}
		r, err = file.Router()
		return names, r, err
	case count == 0:
		count = min(4, genes)
	}
	for i := range count {
		names = append(names, fmt.Sprint("db", i))
	}
	r, err = router.New(router.Config{Layout: layout, Shards: names})
	return names, r, err
}

func (c *cli) showSkew(r skew.Report) {
	titles, spreads := []string{"modulo", "hash"}, []*skew.Spread{r.Modulo, r.Hash}
	if r.Modulo == nil {
		titles, spreads = titles[1:], spreads[1:]
	}
	var genes, shards [][]int64
	for _, s := range spreads {
		genes, shards = append(genes, s.Genes), append(shards, s.Shards)
	}
	c.printf("%d ids\n\n", r.IDs)
	c.histogram("gene", titles, genes, strconv.Itoa)
	c.histogram("shard", titles, shards, func(i int) string { return r.ShardNames[i] })
	for i, s := range spreads {
		c.printf("By %s the busiest gene has %.2f times the mean, and the busiest shard %.2f.\n", titles[i], s.BusiestGene, s.BusiestShard)
	}
	c.printf("%s\nThe choice is permanent once orders are stored.\n", r.Advice)
}

func (c *cli) histogram(kind string, titles []string, series [][]int64, label func(int) string) {
	header, most := []string{kind}, int64(1)
	for i, counts := range series {
		header, most = append(header, titles[i], ""), max(most, slices.Max(counts))
	}
	shown := make([]int, len(series[0]))
	for i := range shown {
		shown[i] = i
	}
	if len(shown) > genesShown {
		slices.SortStableFunc(shown, func(a, b int) int { return int(series[0][b] - series[0][a]) })
		c.printf("The %d busiest of %d; --json has all.\n", genesShown, len(shown))
		shown = shown[:genesShown]
	}
	rows := [][]string{header}
	for _, i := range shown {
		row := []string{label(i)}
		for _, counts := range series {
			row = append(row, fmt.Sprint(counts[i]), strings.Repeat("#", int((counts[i]*barWidth+most-1)/most)))
		}
		rows = append(rows, row)
	}
	c.table("", rows...)
	c.printf("\n")
}
