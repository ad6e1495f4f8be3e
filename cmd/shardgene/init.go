package main

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/shardgene/shardgene/orderno"
	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
)

//go:embed starter.yaml
var starterConfig []byte

const (
	starterData = "shardgene-data"
	// sampleNumber is an order of sampleUser. It is fixed, and older than any set-up, so that the manual can use it.
	sampleNumber = "2006924430236012544"
	sampleUser   = 37
	sampleUsers  = 40
)

type order struct {
	OrderNo    orderno.ID `gorm:"primaryKey"`
	UserID     int64      `gorm:"index"`
	MerchantID int64      `gorm:"index"`
	Status     string     `gorm:"size:20"`
	CreatedAt  time.Time
	Items      []item `gorm:"foreignKey:OrderNo;references:OrderNo"`
}

type item struct {
	ID       orderno.ID
	OrderNo  orderno.ID `gorm:"index"`
	Name     string     `gorm:"size:100"`
	Quantity int
}

type initialized struct {
	Config string `json:"config"`
	Sample string `json:"sample_number"`
}

func (c *cli) initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [FOLDER]",
		Short: "Write a working SQLite set-up to try everything on, or create two MySQL shards",
		Long: "Write a config file, and beside it four SQLite shards with sample orders and a store. It overwrites nothing.\n\n" +
			"With --mysql, create the DSN's database as home and two shards beside it, and write their config. The password comes from $" +
			passwordVariable + ".",
		Example: "  shardgene init\n  shardgene init playground\n  shardgene init --mysql 'root@tcp(127.0.0.1:3306)/shop'",
		Args:    cobra.MaximumNArgs(1),
	}
	dsn := cmd.Flags().String("mysql", "", "the `DSN` of a MySQL server, with the name for the home database")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		// Not $SHARDGENE_CONFIG, which may name a real cluster's file.
		path := cmp.Or(c.configPath, defaultConfig)
		if len(args) > 0 {
			path = filepath.Join(args[0], path)
		}
		if cmd.Flags().Changed("mysql") {
			err = c.initMySQL(cmd.Context(), path, *dsn)
		} else if err = c.writeStarter(cmd.Context(), path); err == nil {
			err = c.showStarter(path)
		}
		if errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%w; init overwrites nothing, so give it another folder", err)
		}
		return err
	}
	return cmd
}

func (c *cli) showStarter(path string) error {
	return emit(c, initialized{path, sampleNumber}, func() {
		command := "shardgene"
		if path != cmp.Or(os.Getenv("SHARDGENE_CONFIG"), defaultConfig) {
			command += fmt.Sprintf(" --config %q", path)
		}
		c.printf("Wrote %s, and four SQLite shards with %d orders. Try:\n", escape(path), sampleUsers)
		for _, args := range []string{fmt.Sprint("next ", sampleUser), "decode " + sampleNumber, "get " + sampleNumber, "doctor"} {
			c.printf("  %s %s\n", command, args)
		}
	})
}

// writeNew creates a file, and fails if it exists.
func writeNew(path string, text []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path) // the first error says more
	}
	return err
}

// writeStarter writes the config and its SQLite databases. If it fails, it removes what it has created.
func (c *cli) writeStarter(ctx context.Context, path string) (err error) {
	if err := writeNew(path, starterConfig); err != nil {
		return err
	}
	data := filepath.Join(filepath.Dir(path), starterData)
	if err = os.Mkdir(data, 0o755); err == nil {
		if err = c.fillStarter(ctx, path); err != nil {
			_ = os.RemoveAll(data)
		}
	}
	if err != nil {
		_ = os.Remove(path)
	}
	return err
}

func (c *cli) fillStarter(ctx context.Context, path string) error {
	file, err := config.Load(path)
	if err != nil {
		return err
	}
	app, err := file.Open(ctx, config.Options{
		Models: []any{&order{}, &item{}}, Migrate: true, Logger: c.logger(), GORM: &gorm.Config{Logger: logger.Discard},
	})
	if err != nil {
		return err
	}
	orders := make([]order, sampleUsers)
	for i := range orders {
		orders[i] = order{
			UserID: int64(i + 1), MerchantID: int64(i%3 + 1), Status: "paid",
			Items: []item{{Name: "green tea", Quantity: 2}, {Name: "teapot", Quantity: 1}},
		}
	}
	sample := &orders[sampleUser-1]
	sample.OrderNo, err = orderno.Parse(sampleNumber)
	parts, decodeErr := app.Generator.Layout().Decode(sample.OrderNo)
	sample.CreatedAt = parts.Time
	_, counterErr := app.Counters.Next(ctx, "short_url")
	return errors.Join(err, decodeErr, counterErr, app.DB.WithContext(shard.NonAtomicWrites(ctx)).Create(&orders).Error, app.Close())
}
