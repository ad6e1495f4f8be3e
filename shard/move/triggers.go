package move

import (
	"context"
	"fmt"
	"slices"

	"github.com/shardgene/shardgene/shard/internal/catalog"
)

const changesDDL = "CREATE TABLE IF NOT EXISTS shardgene_changes (id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY, " +
	"move VARBINARY(32) NOT NULL, table_name VARBINARY(256) NOT NULL, row_key BLOB NOT NULL, KEY (move, id)) ENGINE=InnoDB"

func triggerName(s *site, t *table, event string) string {
	return "shardgene_" + shortHash(t.Name+s.Suffix) + "_" + event
}

// trigger checks and logs each image of a changed row: an update may change its primary key.
func (m *Mover) trigger(s *site, t *table, event string, images ...string) string {
	var body string
	for _, image := range images {
		key := join(t.key, ", ", func(c column) string { return "HEX(" + c.read(image) + ")" })
		body += fmt.Sprintf(`
		SET v_gene = %s;
		SELECT MAX(owner = shard), MAX(state), MAX(move) INTO v_owned, v_state, v_move FROM shardgene_genes WHERE shard = _utf8mb4 x'%x' AND gene = v_gene FOR SHARE;
		IF v_gene IS NOT NULL AND NOT v_owned <=> 1 THEN
			SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '%s the gene of that row; see shardgene locate';
		ELSEIF v_state = 'copying' THEN
			INSERT INTO shardgene_changes (move, table_name, row_key) VALUES (v_move, x'%x', CONCAT_WS(',', %s));
		END IF;`, m.geneSQL(t.Table, image), s.Name, catalog.FenceMessage, t.Name, key)
	}
	return fmt.Sprintf(`CREATE TRIGGER %s AFTER %s ON %s FOR EACH ROW BEGIN
	DECLARE v_gene, v_owned INT;
	DECLARE v_state, v_move VARBINARY(32);
	IF @shardgene_mover IS NULL THEN%s
	END IF;
END`, triggerName(s, t, event), event, t.on(s), body)
}

func triggersOn(ctx context.Context, s *site) ([]string, error) {
	return texts(ctx, s.pool, "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE() AND trigger_name LIKE 'shardgene%'")
}

// installTriggers returns once every open transaction that could have missed them has ended.
func (m *Mover) installTriggers(ctx context.Context, s *site, tables []*table) error {
	present, err := triggersOn(ctx, s)
	if err == nil {
		_, err = s.pool.ExecContext(ctx, changesDDL)
	}
	for _, t := range tables {
		for event, images := range map[string][]string{"insert": {"NEW."}, "update": {"OLD.", "NEW."}, "delete": {"OLD."}} {
			for done := slices.Contains(present, triggerName(s, t, event)); !done && err == nil; {
				if done, err = m.tryDDL(ctx, s, m.trigger(s, t, event, images...)); !done && err == nil {
					err = pause(ctx, retryPause)
				}
			}
		}
	}
	switch {
	case isError(err, needsSuper):
		return refuse("shard %q logs binary changes, so this account may not create triggers; SET GLOBAL log_bin_trust_function_creators = 1", s.Name)
	case isError(err, 1142):
		return refuse("shard %q: %v; grant the mover's account SELECT, INSERT, UPDATE, DELETE, CREATE, REFERENCES and TRIGGER", s.Name, err)
	}
	return s.wrap(err)
}

// dropIdleTriggers frees a shard that is in no move and has given no gene away.
// Triggers that a long transaction keeps in place only cost time, so it does not insist.
func (m *Mover) dropIdleTriggers(ctx context.Context, s *site) error {
	if err := m.read(ctx, s); err != nil || slices.ContainsFunc(s.genes, func(g catalog.Gene) bool { return g.Gave || g.State != catalog.Steady }) {
		return err
	}
	for _, spec := range m.cfg.File.Tables {
		for _, event := range [...]string{"insert", "update", "delete"} {
			for try, done := 0, false; try < 3 && !done; try++ {
				var err error
				if done, err = m.tryDDL(ctx, s, "DROP TRIGGER IF EXISTS "+triggerName(s, &table{Table: spec}, event)); err != nil {
					return s.wrap(err)
				}
			}
		}
	}
	return nil
}
