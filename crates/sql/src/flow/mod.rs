//! From the section `flows` to stages: one that reads each of a flow's topics, and for a flow with state, a keeper.

mod chunks;
mod compile;
mod copy;
mod groups;
mod join;
mod keeping;
mod lookups;
mod options;
mod output;
mod passing;
mod preview;
mod reading;
mod results;
mod sequence;
mod steps;
mod windowing;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use datafusion::logical_expr::ScalarUDF;
use millrace_masks::Masks;
use millrace_model::options::{Invalid, Pairs, Span, fits};
use millrace_model::{Column, ColumnType, OPEN_COLUMNS, digest};
use millrace_pipeline::{Entry, Problem};
use millrace_runtime::lookup::{PlanLookup, Remote};
use millrace_runtime::stage::{Content, Context, Failure};
use millrace_runtime::{Extension, Planner};
use millrace_script::Script;
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use self::compile::{Keeper, Program, compile, is_about_streams};
use self::keeping::KeepingPlan;
use self::lookups::{Place, Planned};
use self::options::{FlowOptions, InputOptions, LookupOptions};
use self::output::Dress;
pub use self::preview::{Preview, preview};
use self::reading::ReadingPlan;
use self::steps::Step;
use crate::columns::{Draft, is_system, raw_columns, with_system};
use crate::functions;
use crate::statement::{Statement, explain};

const STATE_MIN: u64 = 1 << 20;

pub struct Flows(pub PlanLookup);

/// A stream that a statement names.
struct Input {
    topics: Vec<String>,
    from: Vec<String>,
    namespace: Option<String>,
    /// `None` if only its rows tell.
    columns: Option<Vec<Column>>,
    /// Its columns are keys of raw events' JSON.
    in_body: bool,
    /// It is one table, and no set of them.
    is_one: bool,
}

struct Flow {
    statement: Statement,
    inputs: BTreeMap<String, Input>,
    lookups: BTreeMap<String, Planned>,
    functions: Vec<ScalarUDF>,
    dress: Dress,
    /// `None` if it is compiled for each version of its input.
    program: Option<Arc<Program>>,
    /// The topic of its keeper, and a hash of what that keeps.
    keyed: String,
    shape: u64,
    /// In microseconds.
    lateness: i64,
    max_state: usize,
}

impl Flow {
    /// `found` are the columns of an input that has none of its own.
    fn compile(&self, found: &[Column]) -> datafusion::common::Result<Program> {
        let is_named = |name: &str| self.statement.facts.names.contains(name);
        let streams = self
            .inputs
            .iter()
            .map(|(name, own)| (name.clone(), with_system(own.columns.as_deref().unwrap_or(found), is_named)));
        let tables =
            streams.chain(self.lookups.iter().map(|(name, own)| (name.clone(), own.columns.clone()))).collect();
        let program = compile(&self.statement, &tables, &self.lookups.keys().cloned().collect(), &self.functions)?;
        let steps = program
            .branches
            .iter()
            .flat_map(|(_, own)| &own.steps)
            .chain(program.keeper.iter().flat_map(|(_, steps)| steps));
        for step in steps {
            if let Step::Lookup(join) = step
                && let Place::Server(plan, _) = &self.lookups[&join.branch.input].place
                && let Some(why) = plan.refuses(&join.by)
            {
                return datafusion::common::plan_err!("{why}");
            }
        }
        Ok(program)
    }

    /// How many partitions its keeper has.
    fn parts(&self, context: &Context) -> Result<u32, Failure> {
        let has_keeper = self.program.as_ref().is_some_and(|own| own.keeper.is_some());
        context.live.cluster().filter(|_| has_keeper).map_or(Ok(1), |cluster| cluster.partitions(&self.keyed))
    }

    /// Whether its windows or its join go by `_time`.
    fn goes_by_event_time(&self) -> bool {
        let is_time =
            |branch: &steps::Branch| branch.lineage[0].copy_of.is_some_and(|at| branch.columns[at].name == "_time");
        self.program.iter().flat_map(|own| &own.branches).all(|(_, branch)| is_time(branch))
    }
}

fn columns(pairs: Pairs<ColumnType>) -> Vec<Column> {
    pairs.0.into_iter().map(|(name, kind)| Column::new(name, kind)).collect()
}

fn input(name: &str, options: InputOptions, entry: &Entry, planner: &mut Planner<'_, '_>) -> Result<Input, Problem> {
    let within = |invalid: Invalid| entry.options().locate(invalid.within(name).within("inputs"));
    let from = if options.from.is_empty() { vec![name.to_owned()] } else { options.from.0 };
    let found = planner.inputs(&from, &entry.options());
    let found = found.map_err(|problem| Problem {
        help: problem.help,
        ..entry.options().locate(Invalid::new(problem.message).within("sql"))
    })?;
    let (mut declared, mut draft) = (columns(options.columns), Draft::default());
    for object in options.sample.iter().flat_map(|text| serde_json::Deserializer::from_str(text).into_iter()) {
        draft
            .add(&object.map_err(|why| {
                within(Invalid::new(format!("the sample is no JSON object: {why}")).within("sample"))
            })?);
    }
    let add = |all: &mut Vec<Column>, more: Vec<Column>| {
        all.extend(Vec::from_iter(more.into_iter().filter(|new| all.iter().all(|own| own.name != new.name))))
    };
    add(&mut declared, draft.finish());
    let is_raw = found.iter().all(|(_, content)| *content == Content::Events);
    if !is_raw && found.iter().any(|(_, content)| *content == Content::Events) {
        return Err(within(Invalid::new(format!("`{name}` stands for both raw events and tables"))));
    } else if is_raw && options.namespace.is_some() {
        return Err(within(Invalid::new("raw events have no namespace").within("namespace")));
    }
    let in_body = is_raw && !declared.is_empty();
    let known: Option<Vec<_>> = found.iter().map(|(topic, _)| planner.columns(topic).map(<[Column]>::to_vec)).collect();
    let columns = match known {
        _ if is_raw && !in_body => Some(raw_columns()[..2].to_vec()),
        Some(tables) if !is_raw => {
            let mut all = Vec::new();
            tables.into_iter().for_each(|own| add(&mut all, own));
            all.retain(|own| declared.iter().all(|new| new.name != own.name && !own.is_open()));
            Some([all, declared].concat())
        }
        _ => Some(declared).filter(|all| !all.is_empty()),
    };
    let is_one = matches!(&from[..], [only] if !only.contains('*') && planner.captured(only).is_none());
    Ok(Input {
        is_one,
        topics: found.into_iter().map(|(topic, _)| topic).collect(),
        from,
        namespace: options.namespace,
        columns,
        in_body,
    })
}

impl Flows {
    fn lookup(&self, options: LookupOptions, entry: &Entry, planner: &mut Planner<'_, '_>) -> Result<Planned, Invalid> {
        let LookupOptions { columns: pairs, from, url, password, tls, table, cache } = options;
        let columns = columns(pairs);
        if columns.iter().any(|own| own.kind == ColumnType::Binary) {
            return Err(Invalid::new("a lookup has no `binary` columns").within("columns"));
        }
        let place = match (from, url) {
            (Some(name), None) if password.is_none() && tls.is_none() && table.is_none() && cache.is_none() => {
                match &planner.inputs(std::slice::from_ref(&name), &entry.options()).unwrap_or_default()[..] {
                    [(topic, _)] if *topic != name && !name.contains('*') => Place::Captured(topic.clone(), name),
                    _ => return Err(Invalid::new(format!("no one source captures a table `{name}`")).within("from")),
                }
            }
            (None, Some(url)) => {
                let remote = Remote { url, password, tls, table: table.unwrap_or_default(), columns: columns.clone() };
                Place::Server(
                    self.0(remote, &planner.pipeline().base)?,
                    cache.map_or(Duration::from_secs(10), |span| span.0),
                )
            }
            _ => {
                return Err(Invalid::new(
                    "give either `from` for a captured table, or `url` and its options for a server",
                ));
            }
        };
        Ok(Planned { columns, place })
    }

    /// `disorder` has for each flow so far how far behind its newest row another can be.
    fn flow(
        &self,
        entry: &Entry,
        (options, statement): (FlowOptions, Statement),
        planner: &mut Planner<'_, '_>,
        disorder: &mut BTreeMap<String, i64>,
    ) -> Result<(), Problem> {
        let locate = |invalid: Invalid| entry.options().locate(invalid);
        let (facts, name) = (statement.facts.clone(), &entry.name);
        let named = [
            ("inputs", Vec::from_iter(options.inputs.0.iter().map(|own| &own.0))),
            ("lookups", options.lookups.0.iter().map(|own| &own.0).collect()),
        ];
        if let Some((key, unused)) =
            named.iter().find_map(|(key, all)| Some((key, all.iter().find(|own| !facts.tables.contains(**own))?)))
        {
            return Err(locate(Invalid::new(format!("the SQL names no table `{unused}`")).within(unused).within(key)));
        }
        let (mut lookups, mut inputs, mut functions) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (name, own) in options.lookups.0 {
            let planned =
                self.lookup(own, entry, planner).map_err(|invalid| locate(invalid.within(&name).within("lookups")))?;
            lookups.insert(name, planned);
        }
        for name in facts.tables.iter().filter(|name| !lookups.contains_key(*name)) {
            let own = options.inputs.0.iter().find(|own| own.0 == *name).map(|own| own.1.clone()).unwrap_or_default();
            inputs.insert(name.clone(), input(name, own, entry, planner)?);
        }
        for (name, own) in options.functions.0 {
            let script = Script::new(own.lua.into_full(), "call");
            let script = script.map_err(|invalid| locate(invalid.within("lua").within(&name).within("functions")))?;
            functions.push(functions::lua(&name.to_lowercase(), script, own.returns));
        }
        let masks = Masks::new(options.mask).map_err(|invalid| locate(invalid.within("mask")))?;
        let max_state = options.max_state.map_or(64 << 20, |size| size.0);
        if max_state < STATE_MIN {
            return Err(locate(Invalid::new("a flow needs at least `1MiB`").within("max_state")));
        }
        let mut flow = Flow {
            dress: Dress { name: name.clone(), masks, key: options.key.0 },
            keyed: format!("_flow.{name}"),
            lateness: options.lateness.unwrap_or(Span::seconds(30)).millis().saturating_mul(1000),
            max_state: max_state as usize,
            program: None,
            shape: 0,
            statement,
            inputs,
            lookups,
            functions,
        };
        match flow.inputs.iter().find(|(_, own)| own.columns.is_none()) {
            Some((table, _)) if facts.has_groups || facts.mentions > flow.lookups.len() + 1 => {
                let why = format!(
                    "a flow with a window or a second stream must know the columns of `{table}` before it has rows"
                );
                return Err(locate(
                    Invalid::new(why)
                        .help(format!("give them as `inputs: {{ {table}: {{ columns: {{ id: long }} }} }}`"))
                        .within("sql"),
                ));
            }
            // Only what is wrong whatever the columns' types are.
            Some(_) => {
                for kind in [ColumnType::Long, ColumnType::String] {
                    let is_ours = |name: &&String| {
                        !is_system(name)
                            && flow.lookups.values().flat_map(|own| &own.columns).all(|own| own.name != **name)
                    };
                    let guessed =
                        Vec::from_iter(facts.names.iter().filter(is_ours).map(|name| Column::new(name, kind)));
                    if let Err(error) = flow.compile(&guessed)
                        && (is_about_streams(&error) || explain(&error).starts_with("Invalid function"))
                    {
                        return Err(locate(Invalid::new(explain(&error)).within("sql")));
                    }
                }
            }
            None => {
                let program = flow.compile(&[]).map_err(|error| locate(Invalid::new(explain(&error)).within("sql")))?;
                let mut schema = flow
                    .dress
                    .schema(program.output.iter().map(|(_, own)| own.clone()).collect(), 0)
                    .map_err(locate)?;
                if !flow.dress.masks.is_empty()
                    && schema.columns.iter().any(|own| own.name == OPEN_COLUMNS && !own.is_open())
                {
                    return Err(locate(
                        Invalid::new("`_fields` is no JSON here, so the masks would miss its keys").within("sql"),
                    ));
                }
                planner.set_columns(name, flow.dress.fit(&mut schema).map_err(locate)?.schema.columns);
                flow.shape = program.keeper.as_ref().map_or(0, |(keeper, _)| digest(keeper.meaning()));
                flow.program = Some(Arc::new(program));
            }
        }
        let kept = flow.program.clone().filter(|own| own.keeper.is_some());
        let inherited = flow
            .inputs
            .values()
            .flat_map(|own| &own.topics)
            .filter_map(|topic| disorder.get(topic))
            .max()
            .copied()
            .unwrap_or(0);
        flow.lateness = flow.lateness.saturating_add(inherited);
        let own = kept
            .as_ref()
            .and_then(|own| own.keeper.as_ref())
            .map(|(keeper, _)| if let Keeper::Join(_) = keeper { flow.lateness } else { 0 });
        disorder.insert(name.clone(), own.unwrap_or(inherited));
        let has_copy = flow.lookups.values().any(|own| matches!(own.place, Place::Captured(..)));
        let idle = [("lateness", options.lateness.is_some()), ("max_state", options.max_state.is_some() && !has_copy)];
        if let Some((key, _)) = idle.iter().find(|(_, is_given)| *is_given && kept.is_none()) {
            return Err(locate(
                Invalid::new(format!("`{key}` is for a window, a sequence or a join of two streams")).within(key),
            ));
        }
        let (topics, flow) =
            (BTreeSet::from_iter(flow.inputs.values().flat_map(|own| own.topics.clone())), Arc::new(flow));
        let known = Vec::from_iter(flow.inputs.values().map(|own| (&own.topics, &own.columns)));
        let fingerprint = format!("{}{known:?}{inherited}", entry.fingerprint());
        planner.table_topic(name, None).map_err(locate)?;
        if let Some(program) = &kept {
            planner.keyed_topic(&flow.keyed).map_err(locate)?;
            let plan = Arc::new(KeepingPlan { flow: flow.clone(), program: program.clone() });
            planner.processor(
                &format!("flow:{name}"),
                fingerprint.clone(),
                Some((&flow.keyed, Default::default())),
                &[name],
                plan,
            );
        }
        for topic in topics {
            let (stage, output) = (format!("flow:{name}@{topic}"), if kept.is_some() { &flow.keyed } else { name });
            let plan = Arc::new(ReadingPlan { flow: flow.clone(), topic: topic.clone() });
            planner.processor(&stage, fingerprint.clone(), Some((&topic, options.start)), &[output], plan);
        }
        Ok(())
    }
}

fn read(entry: &Entry, planner: &Planner<'_, '_>) -> Result<(FlowOptions, Statement), Problem> {
    let options: FlowOptions = entry.read()?;
    if planner.pipeline().tables.iter().any(|table| table.name == entry.name) {
        return Err(Problem::at(entry.place, format!("there is a table `{}` already", entry.name)));
    }
    let statement = Statement::new(&options.sql)
        .map_err(|error| entry.options().locate(Invalid::new(explain(&error)).within("sql")))?;
    Ok((options, statement))
}

impl Extension for Flows {
    fn sections(&self) -> &'static [&'static str] {
        &["flows"]
    }

    /// Each is planned after those that it reads.
    fn plan(&self, planner: &mut Planner<'_, '_>) {
        let (all, mut open, mut disorder) = (&planner.pipeline().flows, Vec::new(), BTreeMap::new());
        for entry in all {
            let own = read(entry, planner);
            open.extend(planner.problems().keep(own).map(|own| (entry, own)));
        }
        let reads = |(options, statement): &(FlowOptions, Statement), other: &str| {
            let from = |name: &String| {
                options
                    .inputs
                    .0
                    .iter()
                    .find(|own| own.0 == *name && !own.1.from.is_empty())
                    .map(|own| own.1.from.0.clone())
            };
            let streams =
                statement.facts.tables.iter().filter(|name| options.lookups.0.iter().all(|own| own.0 != **name));
            streams.flat_map(|name| from(name).unwrap_or(vec![name.clone()])).any(|pattern| fits(&pattern, other))
        };
        while let Some(at) = open.iter().position(|(_, own)| open.iter().all(|(other, _)| !reads(own, &other.name))) {
            let (entry, own) = open.remove(at);
            let planned = self.flow(entry, own, planner, &mut disorder);
            if planner.problems().keep(planned).is_none() {
                planner.table_topic(&entry.name, None).ok();
            }
        }
        for (entry, _) in open {
            planner
                .problems()
                .push(Problem::at(entry.place, format!("flow `{}` would read its own rows, for ever", entry.name)));
        }
    }

    fn schemas(&self, generator: &mut SchemaGenerator) -> Vec<(String, Value)> {
        let (about, each) =
            ("SQL over streams. Each writes the table of its own name.", generator.subschema_for::<FlowOptions>());
        vec![("flows".to_owned(), json!({ "description": about, "type": "object", "additionalProperties": each }))]
    }
}
