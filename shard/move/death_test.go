package move_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/shard"
	"github.com/shardgene/shardgene/shard/config"
	"github.com/shardgene/shardgene/shard/move"
)

func TestTheDeathOfADrainedShardCostsNoCall(t *testing.T) {
	t.Parallel()
	p := planShop(t)
	proxy := sharedMySQL.Get(t).Proxy(t, p.dsns[0])
	p.dsns[0] = proxy.DSN
	s := p.build(t).seed(t)
	calls := map[string]func(*config.App) error{
		"read": func(app *config.App) error { return app.DB.Take(&Order{}, "user_id = 2").Error },
		"write": func(app *config.App) error {
			return app.DB.Exec("UPDATE orders SET amount = amount + 1 WHERE user_id = 2").Error
		},
		"create": func(app *config.App) error { return app.DB.Create(&Order{UserID: 4, Items: []Item{{}}}).Error },
		"scatter": func(app *config.App) error {
			return app.DB.WithContext(shard.Scatter(t.Context())).Take(&Order{}, "user_id + 0 = 2").Error
		},
		"place": func(app *config.App) error {
			place, err := app.Cluster.ByKey(t.Context(), 2)
			if err != nil {
				return err
			}
			return place.DB.Take(&Order{}, "user_id = 2").Error
		},
		"each": func(app *config.App) error {
			return app.Cluster.Each(t.Context(), func(_ context.Context, place shard.Place) error { return place.DB.Take(&Order{}).Error })
		},
	}
	// Each call has an instance that last read the catalogs during the copy, and would not read them again for minutes.
	apps, brief := map[string]*config.App{}, s.instance(t, gorm.Config{})
	mover := s.mover(t, once(move.StageVerifying, func() {
		for i := range 2 {
			require.NoError(t, s.direct(t, i).Exec("UPDATE shardgene_shards SET trust_ms = 3600000").Error)
		}
		for name := range calls {
			apps[name] = s.instance(t, gorm.Config{})
		}
	}))
	require.NoError(t, mover.Run(t.Context(), move.Move{Genes: []int{0, 2, 4, 6, 8, 10, 12, 14}, From: "db0", To: "db1"}))
	proxy.Kill()
	late := s.instance(t, gorm.Config{})
	for name, call := range calls {
		for _, app := range []*config.App{apps[name], brief, late} {
			require.NoError(t, call(app), name)
		}
	}
	require.Equal(t, 1, s.count(t, 1, "orders WHERE user_id = 2 AND amount = 3"))
}
