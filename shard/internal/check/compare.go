package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shardgene/shardgene/shard/internal/dialect"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/sqlplan"
)

// subject is what two shards are compared on: their settings, their events or one table.
type subject struct{ kind, table string }

// compare compares a shard with the reference, which is the first shard seen. The reference may have changed
// since, so it is read again before a difference is reported.
func (c *Checker) compare(ctx context.Context, about subject, s *Shard, differ func(other *Shard) error) error {
	other := c.reference(about, s, false)
	err := differ(other)
	if err == nil || other.Reread == nil {
		return err
	}
	again := *other
	var readErr error
	if again.Database, readErr = other.Reread(ctx); readErr != nil {
		return err
	}
	return differ(c.reference(about, &again, true))
}

// reference returns the shard to compare with. s becomes the reference if there is none, if the reference is
// an older copy of s, or if replace is true.
func (c *Checker) reference(about subject, s *Shard, replace bool) *Shard {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.references == nil {
		c.references = map[subject]*Shard{}
	}
	if known := c.references[about]; replace || known == nil || known.Name == s.Name {
		c.references[about] = s
	}
	return c.references[about]
}

func (c *Checker) sameSettings(ctx context.Context, s *Shard) error {
	return c.compare(ctx, subject{kind: "settings"}, s, func(other *Shard) (err error) {
		for _, difference := range SettingsDiffer(s.Settings, other.Name, other.Settings) {
			err = errors.Join(err, fault.Refuse(fault.ErrInvalidConfig, "", fmt.Sprintf("shard %q: %s", s.Name, difference), SettingsRemedy))
		}
		return err
	})
}

// SettingsRemedy is the remedy for the differences that SettingsDiffer finds.
const SettingsRemedy = "set it alike in every DSN, or on every server"

// SettingsDiffer describes each setting in which a database differs from another.
func SettingsDiffer(own []dialect.Setting, other string, theirs []dialect.Setting) (differences []string) {
	for i, got := range own {
		if got.Effect != theirs[i].Effect {
			differences = append(differences, fmt.Sprintf("its %s is %q, but %s has %q, so one statement can act differently on the two",
				got.Name, got.Value, other, theirs[i].Value))
		}
	}
	return differences
}

func (c *Checker) sameTables(ctx context.Context, s *Shard) (err error) {
	if !s.HasGenes {
		return nil
	}
	for _, t := range c.TablesOf(s) {
		err = errors.Join(err, c.compare(ctx, subject{"table", t.Name}, s, func(other *Shard) error {
			theirs := other.Tables[t.Name+other.Suffix]
			if theirs == nil {
				return nil
			}
			twin := &Table{Table: t.Table, Schema: c.Schema, Shard: other.Name, Suffix: other.Suffix, Stored: theirs}
			return errors.Join(sameCollations(t, twin), sameTriggers(t, twin), cmp.Or(keyOnlyOn(t, twin), keyOnlyOn(twin, t)))
		}))
	}
	return err
}

// sameCollations refuses a column whose collation differs. It skips a column that only one shard has, or has
// as text, which happens during a schema change.
func sameCollations(t, twin *Table) (err error) {
	plain := func(c *dialect.Column) string { return strings.Replace(c.Collation, "utf8mb3", "utf8", 1) }
	for _, column := range t.Stored.Columns {
		if strings.EqualFold(column.Name, t.Declared.Key) {
			continue // GeneColumns allows only one collation
		}
		theirs := twin.Stored.Column(column.Name)
		if theirs != nil && column.Collation != "" && theirs.Collation != "" && plain(&column) != plain(theirs) {
			err = errors.Join(err, t.Invalid(
				fmt.Sprintf("the column %s has the collation %s on shard %q and %s on %q, so a condition on it matches other rows there",
					column.Name, column.Collation, t.Shard, theirs.Collation, twin.Shard),
				"give an ALTER TABLE that sets one collation to shardgene migrate"))
		}
	}
	return err
}

func sameTriggers(t, twin *Table) error {
	own, theirs := t.triggers(), twin.triggers()
	if slices.Equal(slices.Sorted(maps.Values(own)), slices.Sorted(maps.Values(theirs))) {
		return nil
	}
	return t.Invalid(fmt.Sprintf("it has the triggers %q on shard %q and %q on %q, so they would run for only some rows",
		slices.Sorted(maps.Keys(own)), t.Shard, slices.Sorted(maps.Keys(theirs)), twin.Shard),
		"create them on every shard, or drop them; an account sees them only with the privilege TRIGGER, so give it the same on all")
}

// triggers returns the table's triggers, except those of the mover and of pt-online-schema-change, which exist
// on only some shards at a time.
func (t *Table) triggers() map[string]string {
	own := maps.Clone(t.Stored.Triggers)
	maps.DeleteFunc(own, func(name, _ string) bool {
		return strings.HasPrefix(name, "shardgene") || strings.HasPrefix(name, "pt_osc_")
	})
	return own
}

// keyOnlyOn refuses a foreign key to or from an unsharded table that t has and twin lacks, since it holds for only
// some of the rows.
func keyOnlyOn(t, twin *Table) error {
	theirs := twin.keysToOthers()
	for other, key := range t.keysToOthers() {
		if _, both := theirs[other]; !both {
			return t.Invalid(fmt.Sprintf("the foreign key %q ties it to %q on shard %q but not on %q, so it holds for only some rows",
				key.Name, other, t.Shard, twin.Shard),
				fmt.Sprintf("do that work in the application, and on %q run %s", t.Shard, key.Drop()))
		}
	}
	return nil
}

// keysToOthers returns the foreign keys to or from unsharded tables, keyed by those tables. It skips the
// working copies of online schema tools, whose names start with "_".
func (t *Table) keysToOthers() map[string]dialect.ForeignKey {
	keys := map[string]dialect.ForeignKey{}
	for _, key := range t.Stored.ForeignKeys {
		for _, end := range []string{key.Table, key.Referenced} {
			if t.Schema.Named(end) == nil && !strings.HasPrefix(end, "_") {
				keys[strings.TrimSuffix(end, t.Suffix)] = key
			}
		}
	}
	return keys
}

// sameEvents refuses scheduled SQL on a sharded table that only some databases run.
func (c *Checker) sameEvents(ctx context.Context, s *Shard) error {
	if !s.HasGenes {
		return nil
	}
	return c.compare(ctx, subject{kind: "events"}, s, func(other *Shard) error {
		return cmp.Or(c.eventOnlyOn(s, other), c.eventOnlyOn(other, s))
	})
}

func (c *Checker) eventOnlyOn(s, other *Shard) error {
	for _, t := range c.Schema.Tables() {
		if event := EventOn(s.Events, t.Name+s.Suffix); event != "" && EventOn(other.Events, t.Name+other.Suffix) == "" {
			return t.Invalid(fmt.Sprintf("the event %q uses it on shard %q, and none does on %q, so it reaches only some rows",
				event, s.Name, other.Name),
				"create the event on every shard, or drop it and run its SQL from the application")
		}
	}
	return nil
}

// EventOn returns the name of one of MySQL's events that uses the table, or "".
func EventOn(events []dialect.Program, table string) string {
	for _, event := range events {
		if slices.Contains(sqlplan.Mentioned(event.SQL, true).Names, dialect.Fold(table)) {
			return event.Name
		}
	}
	return ""
}
