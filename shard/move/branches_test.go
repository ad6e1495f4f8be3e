package move_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/shardgene/shardgene/internal/testserver"
	"github.com/shardgene/shardgene/shard/move"
	"github.com/shardgene/shardgene/shard/recovery"
)

func TestAMoveOutwaitsABranchThatARestartHasLeftPrepared(t *testing.T) {
	t.Parallel()
	source, wire, p := testserver.StartMySQL(t, "--log-bin=binlog"), testserver.NewWire(), planShop(t)
	p.dsns[1], p.rest = wire.DSN(source.NewDatabase(t)), p.rest+"\natomic_commit: true"
	s := p.build(t).seed(t)
	s.dieAt(t, move.StageVerifying, geneOne())
	checkout := func(db *gorm.DB) error {
		const add = "UPDATE orders SET amount = amount + 1 WHERE user_id = ?"
		return db.Transaction(func(tx *gorm.DB) error { return errors.Join(tx.Exec(add, 16).Error, tx.Exec(add, 1).Error) })
	}

	app := s.instance(t, gorm.Config{})
	wire.Set(testserver.Trap{Statement: "XA COMMIT", Do: source.Kill})
	require.NoError(t, checkout(app.DB))
	require.False(t, wire.Armed())
	require.NoError(t, app.Close())
	require.NoError(t, source.Start())

	databases, err := recovery.Open(s.file)
	require.NoError(t, err)
	defer databases.Close()
	var finished []recovery.Transaction
	require.NoError(t,
		s.mover(t, once(move.StageInDoubt, func() { finished, err = databases.Finish(t.Context()) })).Run(t.Context(), geneOne()))
	require.NoError(t, err)
	require.Len(t, finished, 1)
	require.Equal(t, 1, s.count(t, 2, "orders WHERE user_id = 1 AND amount = 1"))

	// The new shard takes part at once, and shuts out older movers too.
	require.Equal(t, 1, s.count(t, 2, "shardgene_shards WHERE format = 2"))
	require.NoError(t, checkout(s.instance(t, gorm.Config{}).DB))
	require.Equal(t, 1, s.count(t, 2, "orders WHERE user_id = 1 AND amount = 2"))
}
