package shard

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"
	gormschema "gorm.io/gorm/schema"

	"github.com/shardgene/shardgene/shard/internal/background"
	"github.com/shardgene/shardgene/shard/internal/callsite"
	"github.com/shardgene/shardgene/shard/internal/fault"
	"github.com/shardgene/shardgene/shard/internal/placement"
	"github.com/shardgene/shardgene/shard/internal/table"
)

// A refused call must have written nothing. GORM's default transaction ensures that, except for two kinds of call
// that commit more than once: one that saves associations under SkipDefaultTransaction, and Association.Replace,
// which saves the new rows and then detaches the old. The plugin holds such a call in one transaction of its own.
// A refusal rolls that back. After any other error it commits, as one database would have. Under
// SkipDefaultTransaction, a call other than Replace is not held if a hook runs after a write, since the hook may
// rely on that write being committed.

const (
	heldKey    = "shardgene:held"
	inReplace  = "gorm.io/gorm.(*Association).Replace"
	savingRows = "gorm.io/gorm.(*Association).saveAssociation"
	// longestPause is how long a Replace is held between its two statements, should the second never come.
	longestPause = 5 * time.Second
)

// heldCall is the transaction of one call.
type heldCall struct {
	*transaction
	// goesOn is true if the call has a further statement, unless this one fails. atomic is true if any error rolls it back.
	goesOn, atomic bool
	// saver is the config of the session by which GORM saves each model of one call.
	saver *gorm.Config
	// failure, unless nil, is the error that ended the call and its transaction. It is kept because GORM goes on to a
	// slice's next model, and would forget the error.
	failure  error
	previous gorm.ConnPool
	timer    *time.Timer
}

// endUnattended commits what a call has written, if anything. No caller is left to return an error to.
func (h *heldCall) endUnattended() {
	if h.transaction != nil {
		h.cluster.engine.Topology.Jobs.Note(background.Job{Name: "commit an unfinished Replace"}, h.Commit())
	}
}

// pausedCalls holds each Replace between its statements. Those share nothing that a callback can see, except their goroutine.
type pausedCalls struct {
	count       atomic.Int64
	byGoroutine sync.Map
}

func (p *pausedCalls) pause(call *heldCall) {
	id := callsite.Goroutine()
	p.count.Add(1)
	call.timer = time.AfterFunc(longestPause, func() {
		if p.byGoroutine.CompareAndDelete(id, call) {
			p.count.Add(-1)
			call.endUnattended()
		}
	})
	if earlier, exists := p.byGoroutine.Swap(id, call); exists { // a Replace in a hook, which GORM has abandoned
		p.count.Add(-1)
		earlier.(*heldCall).endUnattended() //nolint:forcetypeassert // the map holds nothing else
	}
}

// resume returns nil unless the caller's goroutine has a paused call.
func (p *pausedCalls) resume() *heldCall {
	if p.count.Load() == 0 {
		return nil
	}
	found, _ := p.byGoroutine.LoadAndDelete(callsite.Goroutine())
	call, paused := found.(*heldCall)
	if paused {
		p.count.Add(-1)
		call.timer.Stop()
	}
	return call
}

// holdCalls registers callbacks around all others of a write.
func (c *Cluster) holdCalls(db *gorm.DB) error {
	create, update, remove := db.Callback().Create(), db.Callback().Update(), db.Callback().Delete()
	return errors.Join(
		create.Before("*").Register("shardgene:hold", c.hold(true)), create.After("*").Register("shardgene:release", c.release),
		update.Before("*").Register("shardgene:hold", c.hold(false)), update.After("*").Register("shardgene:release", c.release),
		remove.Before("*").Register("shardgene:hold", c.hold(false)), remove.After("*").Register("shardgene:release", c.release))
}

func (c *Cluster) hold(creates bool) func(*gorm.DB) {
	return func(db *gorm.DB) {
		stmt := db.Statement
		call := c.paused.resume()
		if call != nil && !c.continues(call, db) {
			call.endUnattended() // its caller has had an error from GORM itself
			call = nil
		}
		switch {
		case call != nil && call.failure != nil:
			_ = db.AddError(call.failure)
			return
		case call != nil && call.saver == db.Config:
		case call != nil:
			call.goesOn, call.atomic = false, false
			call.tx.JudgeStatementsAlone()
		case db.Error != nil || db.DryRun || stmt.Schema == nil || len(stmt.Schema.Relationships.Relations) == 0:
			return
		case !db.SkipDefaultTransaction && (creates || (len(stmt.Selects) == 0 && !db.FullSaveAssociations)):
			return
		default:
			if call = c.beginCall(db, creates); call == nil {
				return
			}
		}
		call.previous, stmt.ConnPool = stmt.ConnPool, call.transaction
		db.InstanceSet(heldKey, call)
	}
}

// continues reports whether the statement is a paused call's: the saving of its next model, or the last one of its Replace.
func (c *Cluster) continues(call *heldCall, db *gorm.DB) bool {
	sender, _ := callsite.Sender()
	if call.saver == db.Config {
		return sender == savingRows
	}
	session := c.sessionOf(db.Statement.ConnPool)
	return sender == inReplace && call.failure == nil && session.Tx == nil && !session.Tied
}

// beginCall begins a transaction for the call, or returns nil if it needs none.
func (c *Cluster) beginCall(db *gorm.DB, creates bool) *heldCall {
	stmt, tables, session := db.Statement, c.engine.Schema, c.sessionOf(db.Statement.ConnPool)
	if session.Tx != nil || session.Tied {
		return nil
	}
	call := &heldCall{saver: db.Config, goesOn: !creates && beginsReplace(tables, stmt), atomic: !db.SkipDefaultTransaction}
	deletesChildren := !creates && len(stmt.Selects) > 0 && tables.Named(stmt.Table) != nil && stmt.BuildClauses[0] == "DELETE"
	if !call.goesOn && (call.atomic || (!deletesChildren && !mayBeRefusedLate(tables, stmt, stmt.Schema, stmt.ReflectValue, 0))) {
		return nil
	}
	if !call.goesOn && !stmt.SkipHooks && hasLateHooks(stmt.Schema, map[*gormschema.Schema]bool{}) {
		return nil
	}
	begun, err := (&rootPool{conn{cluster: c, session: session}}).BeginTx(stmt.Context, nil)
	if db.AddError(err) != nil {
		return nil
	}
	if call.transaction, _ = begun.(*transaction); !call.atomic {
		call.tx.JudgeStatementsAlone()
	}
	return call
}

func (c *Cluster) release(db *gorm.DB) {
	var call *heldCall
	if _, inTransaction := db.Statement.ConnPool.(*transaction); inTransaction {
		held, _ := db.InstanceGet(heldKey)
		call, _ = held.(*heldCall)
	}
	if call == nil && db.Error == nil {
		return
	}
	refused := fault.IsRefusal(db.Error)
	if call != nil {
		db.InstanceSet(heldKey, nil)
		db.Statement.ConnPool = call.previous
		switch {
		case db.Error == nil && call.goesOn:
			c.paused.pause(call)
		case db.Error == nil:
			_ = db.AddError(call.Commit())
		case refused || call.atomic:
			_ = call.Rollback() // the call's own error says more
		default:
			_ = call.Commit()
		}
	}
	if db.Error != nil {
		if sender, _ := callsite.Sender(); sender == savingRows {
			c.paused.pause(&heldCall{saver: db.Config, failure: db.Error})
		}
	}
}

// hasLateHooks reports whether a write of a model, or of one that it leads to, may call a hook once something is written.
func hasLateHooks(m *gormschema.Schema, seen map[*gormschema.Schema]bool) bool {
	early, first := m.BeforeSave || m.BeforeCreate || m.BeforeUpdate || m.BeforeDelete, len(seen) == 0
	seen[m] = true
	return (early && !first) || m.AfterSave || m.AfterCreate || m.AfterUpdate || m.AfterDelete ||
		slices.ContainsFunc(associationsOf(m), func(r *gormschema.Relationship) bool {
			return !seen[r.FieldSchema] && hasLateHooks(r.FieldSchema, seen)
		})
}

func associationsOf(m *gormschema.Schema) []*gormschema.Relationship {
	r := &m.Relationships
	return slices.Concat(r.BelongsTo, r.HasOne, r.HasMany, r.Many2Many)
}

// beginsReplace reports whether the statement saves the new rows of a Replace, whose next statement may write a sharded table.
func beginsReplace(tables *placement.Schema, stmt *gorm.Statement) bool {
	if stmt.ReflectValue.Kind() != reflect.Struct || (len(stmt.Selects) == 0 && !stmt.FullSaveAssociations) {
		return false
	}
	sharded := false
	for _, relation := range associationsOf(stmt.Schema) {
		// Under FullSaveAssociations nothing is selected, and it may be any that is loaded.
		if !slices.Contains(stmt.Selects, relation.Name) &&
			(len(stmt.Selects) > 0 || relation.Field.ReflectValueOf(stmt.Context, stmt.ReflectValue).IsZero()) {
			continue
		}
		// GORM sends no second statement for a model without the value that its children point to.
		if !slices.ContainsFunc(relation.References, func(ref *gormschema.Reference) bool {
			if !ref.OwnPrimaryKey {
				return false
			}
			_, zero := ref.PrimaryKey.ValueOf(stmt.Context, stmt.ReflectValue)
			return !zero
		}) {
			return false
		}
		sharded = sharded || tables.Named(cmp.Or(relation.JoinTable, relation.FieldSchema).Table) != nil
	}
	if !sharded {
		return false
	}
	sender, caller := callsite.Sender()
	return sender == savingRows && caller == inReplace
}

// deepestAssociation ends the walk through models that point to each other.
const deepestAssociation = 4

// mayBeRefusedLate reports whether saving the models' associations may be refused after something was written.
// It is false for the usual new order with new items, which so keeps its round trips.
func mayBeRefusedLate(tables *placement.Schema, stmt *gorm.Statement, model *gormschema.Schema, rows reflect.Value, depth int) bool {
	for _, row := range structsOf(rows, model) {
		for _, relation := range associationsOf(model) {
			loaded := relation.Field.ReflectValueOf(stmt.Context, row)
			for _, other := range structsOf(loaded, relation.FieldSchema) {
				if depth == deepestAssociation || !savesPlainly(tables, stmt, relation, row, other) {
					return true
				}
			}
			if mayBeRefusedLate(tables, stmt, relation.FieldSchema, loaded, depth+1) {
				return true
			}
		}
	}
	return false
}

// structsOf lists the models in a value that are not zero.
func structsOf(v reflect.Value, model *gormschema.Schema) (all []reflect.Value) {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			all = append(all, structsOf(v.Index(i), model)...)
		}
	case reflect.Struct:
		if v.Type() == model.ModelType && v.CanAddr() && !v.IsZero() {
			return []reflect.Value{v}
		}
	default:
	}
	return all
}

// savesPlainly reports whether saving one loaded association cannot be refused: it is stored already, or its shard is known.
func savesPlainly(tables *placement.Schema, stmt *gorm.Statement, relation *gormschema.Relationship, row, other reflect.Value) bool {
	own, t := tables.Named(relation.Schema.Table), tables.Named(relation.FieldSchema.Table)
	valueOf := func(field *gormschema.Field, in reflect.Value) placement.Scalar {
		value, _ := field.ValueOf(stmt.Context, in)
		return placement.ScalarOf(value)
	}
	switch {
	case relation.JoinTable != nil:
		return own == nil && t == nil && tables.Named(relation.JoinTable.Table) == nil
	case relation.Type == gormschema.BelongsTo:
		primary := relation.FieldSchema.PrioritizedPrimaryField
		return (own == nil && t == nil) || (primary != nil && !valueOf(primary, other).Blank())
	case t == nil:
		return true
	}
	linked := false
	var ownKey *gormschema.Field
	if own != nil && own.HasKey() {
		ownKey = relation.Schema.FieldsByDBName[own.Carriers[0].Name]
	}
	for _, column := range t.Carriers {
		field := relation.FieldSchema.FieldsByDBName[column.Name]
		switch {
		case field == nil:
			return false
		case slices.ContainsFunc(relation.References, func(ref *gormschema.Reference) bool { return ref.ForeignKey == field }):
			linked = true
		case column.Role != table.Key && valueOf(field, other).Blank():
		case column.Role != table.Key || ownKey == nil || valueOf(field, other) != valueOf(ownKey, row):
			return false
		}
	}
	return linked
}
