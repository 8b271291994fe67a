//! From the sections `tenants` and `tenant_masks` to a stage for each granted table.

mod options;
mod stage;

use std::sync::Arc;

use millrace_masks::{Grant, Granted, MaskMap, Masks};
use millrace_model::options::{Invalid, Size, suggest};
use millrace_model::{Namespace, TableSchema, digest};
use millrace_pipeline::{Entry, Problem};
use millrace_rules::FieldTest;
use millrace_runtime::stage::Content;
use millrace_runtime::{Extension, Planner, Tenant, TenantTable};
use millrace_topics::{Reader, Retention, WhenFull};
use schemars::SchemaGenerator;
use serde_json::{Value, json};

use self::options::{GrantOptions, TenantOptions};
use self::stage::{Allowance, TenantPlan};

const LAG_BYTES: u64 = 1 << 30;
const TOPIC_BYTES_MIN: u64 = 4 << 20;

pub struct Tenancy;

/// What a tenant's grants have in common.
struct Terms<'a> {
    entry: &'a Entry,
    options: TenantOptions,
    count: u64,
    allowance: Arc<Allowance>,
}

fn compile(options: &GrantOptions, own: Masks) -> Result<Arc<Grant>, Invalid> {
    let test = |(at, condition): (usize, &millrace_rules::Condition)| {
        let test = FieldTest::new(condition.clone()).and_then(|test| match test.fields.is_empty() {
            true => Err(Invalid::new("the condition needs a `column`")),
            false => Ok(test),
        });
        test.map_err(|invalid| invalid.within(at).within("where"))
    };
    Ok(Arc::new(Grant {
        tests: options.only.iter().enumerate().map(test).collect::<Result<_, _>>()?,
        columns: options.columns.as_ref().map(|columns| columns.to_vec()),
        forced: Masks::new(options.mask.clone()).map_err(|invalid| invalid.within("mask"))?,
        own,
    }))
}

/// The one topic that a table is in.
fn input(table: &str, entry: &Entry, planner: &mut Planner<'_, '_>) -> Result<String, Problem> {
    let wrong = |why: String| entry.options().locate(Invalid::new(why).within(table).within("tables"));
    let found = planner.inputs(&[table.to_owned()], &entry.options());
    let found =
        found.map_err(|problem| Problem { help: problem.help, ..wrong(format!("there is no table `{table}`")) })?;
    match &found[..] {
        _ if table.contains('*') => Err(wrong("a table is granted by its name, not by a pattern".to_owned())),
        [(topic, _)] if topic == table && planner.captured(topic).is_some() => {
            Err(wrong(format!("`{table}` holds many tables; grant each as `schema.table`")))
        }
        [(topic, Content::Rows)] => Ok(topic.clone()),
        [_] => Err(wrong(format!("`{table}` holds raw events, and a tenant gets only tables"))),
        _ => Err(wrong(format!("`{table}` could be in several topics; narrow the `tables` of their sources"))),
    }
}

fn grant(
    terms: &Terms<'_>,
    table: &str,
    options: &GrantOptions,
    planner: &mut Planner<'_, '_>,
) -> Result<TenantTable, Problem> {
    let (entry, pipeline, topic) = (terms.entry, planner.pipeline(), format!("{}.{table}", terms.entry.name));
    let locate = |invalid: Invalid| entry.options().locate(invalid.within(table).within("tables"));
    let (input, stage) = (input(table, entry, planner)?, format!("tenant:{topic}"));
    let own = pipeline.tenant_masks.iter().find(|own| own.name == topic);
    let masks = own
        .map(|own| Masks::new(own.read()?).and_then(Masks::of_tenant).map_err(|invalid| own.options().locate(invalid)))
        .transpose()?;
    // What a tenant adds must not keep the pipeline from running, so only its stage finds whether that fits.
    let grant = compile(options, Masks::default()).map_err(locate)?;
    if let Some((columns, namespace)) = planner.columns(&input).zip(Namespace::for_log("a.b.c.d", 0).ok()) {
        let granted =
            Granted::new(&grant, &TableSchema::new(namespace.clone(), columns.to_vec()), namespace).map_err(locate)?;
        if let Some(name) = granted.missing().next() {
            let choices = suggest(name, columns.iter().map(|column| column.name.as_str()));
            return Err(locate(Invalid::new(format!("`{table}` has no column `{name}`")).help(choices)));
        }
    }
    let is_captured =
        pipeline.sources.iter().any(|source| source.get("to").map_or(&*source.name, |to| to.text()) == input);
    if options.snapshot && !is_captured {
        return Err(locate(Invalid::new("only a table that a source captures has snapshots").within("snapshot")));
    }
    if !options.only.is_empty() && planner.captured(&input).is_some_and(|captured| !captured.has_before) {
        let why = "without the row from before, the tenant is not told when an update takes a row out of this filter";
        let warning = Invalid::new(why).help("give the source `before: true`, unless these columns never change");
        planner.problems().push(locate(warning.within("where")).warning());
    }

    if let Some(port) =
        pipeline.kafka_port.as_ref().filter(|port| port.get("users").is_none() && terms.options.password.is_none())
    {
        let why = "the Kafka port has no `users`, so whoever reaches it reads all topics, and not only a tenant's";
        planner.problems().push(Problem::at(port.place, why).warning());
    }

    let grant = compile(options, masks.unwrap_or_default()).map_err(locate)?;
    let config = planner.table_topic(&topic, None).map_err(locate)?;
    config.retention = terms.options.retention.map(Retention::For).or(config.retention);
    if let Some(Size(bytes)) = terms.options.max_size {
        (config.max_size, config.when_full) = (Some(Size(bytes / terms.count)), Some(WhenFull::DropOldest));
    }
    let shape =
        [entry.get("tables").and_then(|all| all.get(table)).map(|own| own.fingerprint()), own.map(Entry::fingerprint)];
    let (shape, expires) = (digest(format!("{shape:?}")), terms.allowance.expires);
    let (tenant, allowance) = (entry.name.clone(), terms.allowance.clone());
    let plan = TenantPlan {
        tenant,
        table: [table.to_owned()],
        input: input.clone(),
        topic: topic.clone(),
        grant,
        shape,
        allowance,
    };
    // Those that share an allowance begin anew together.
    let masks = pipeline.tenant_masks.iter().filter(|own| own.name.split('.').next() == Some(&entry.name));
    let shared = terms.options.max_rate.map(|_| Vec::from_iter(masks.chain([entry]).map(Entry::fingerprint)));
    let fingerprint = format!("{input} {shape} {expires:?} {shared:?}");
    planner.processor(&stage, fingerprint, Some((&input, options.start)), &[&topic], Arc::new(plan));
    terms.options.max_lag.into_iter().for_each(|size| planner.limit_lag(|reader| reader.group == stage, size.0));
    let forced = options.mask.0.iter().map(|(column, _)| column.clone()).collect();
    Ok(TenantTable { table: table.to_owned(), topic, stage, input, may_snapshot: options.snapshot, forced })
}

fn check(entry: &Entry, options: &TenantOptions, planner: &Planner<'_, '_>) -> Result<(), Invalid> {
    let (port, least) = (planner.pipeline().kafka_port.as_ref(), Size(TOPIC_BYTES_MIN * options.tables.0.len() as u64));
    let users = port.and_then(|port| port.get("users"));
    let (key, why) = match &options.password {
        _ if entry.name.contains('.') => return Err(Invalid::new("a tenant's name has no dot")),
        _ if planner.captures_schema(&entry.name) => {
            let why =
                format!("`{}` is a captured schema, so the tenant's topics would be taken for its tables", entry.name);
            return Err(Invalid::new(why));
        }
        _ if options.max_size.is_some_and(|size| size.0 < least.0) => {
            ("max_size", format!("its tables need {least} at least"))
        }
        Some(password) if password.is_empty() => ("password", "the password is empty".to_owned()),
        Some(_) if users.is_none() => {
            ("password", "it is for a Kafka port that has `users`, so that all must log in".to_owned())
        }
        Some(_) if users.is_some_and(|users| users.get(&entry.name).is_some()) => {
            ("password", format!("the Kafka port has a user `{}` already", entry.name))
        }
        _ => return Ok(()),
    };
    Err(Invalid::new(why).within(key))
}

fn tenant(entry: &Entry, planner: &mut Planner<'_, '_>) -> Result<Tenant, Problem> {
    let mut options: TenantOptions = entry.read()?;
    let expires = check(entry, &options, planner).and_then(|()| options.expires());
    let expires = expires.map_err(|invalid| entry.options().locate(invalid))?;
    let (tables, allowance) =
        (std::mem::take(&mut options.tables.0), Arc::new(Allowance::new(options.max_rate, expires)));
    let (terms, mut grants) = (Terms { entry, options, count: tables.len() as u64, allowance }, Vec::new());
    for (table, options) in tables {
        let planned = grant(&terms, &table, &options.unwrap_or_default(), planner);
        grants.extend(planner.problems().keep(planned));
    }
    Ok(Tenant {
        name: entry.name.clone(),
        users: terms.options.users.0,
        password: terms.options.password,
        expires,
        grants,
    })
}

impl Extension for Tenancy {
    fn sections(&self) -> &'static [&'static str] {
        &["tenants", "tenant_masks"]
    }

    fn plan(&self, planner: &mut Planner<'_, '_>) {
        let (pipeline, mut topics) = (planner.pipeline(), Vec::new());
        for entry in &pipeline.tenants {
            let planned = tenant(entry, planner);
            let Some(tenant) = planner.problems().keep(planned) else { continue };
            topics.extend(tenant.grants.iter().map(|grant| grant.topic.clone()));
            planner.tenant(tenant);
        }
        for entry in pipeline.tenant_masks.iter().filter(|entry| !topics.contains(&entry.name)) {
            let why = format!("no tenant has a topic `{}`, so these masks do nothing", entry.name);
            planner.problems().push(Problem::at(entry.place, why).warning());
        }
    }

    /// No source waits for a tenant's stages or its sinks: together they hold on to a quarter of the disk at most.
    fn finish(&self, planner: &mut Planner<'_, '_>) {
        let (grants, layout) =
            (Vec::from_iter(planner.tenants().iter().flat_map(|own| own.grants.clone())), planner.layout());
        let is_meant =
            |reader: &Reader| grants.iter().any(|own| own.topic == reader.topic || own.stage == reader.group);
        let topics = layout.readers.iter().filter(|own| is_meant(own)).filter_map(|own| layout.topics.get(&own.topic));
        let partitions: u64 = topics.map(|topic| u64::from(topic.partitions())).sum();
        let share = layout.disk.max_bytes() / 4 / partitions.max(1);
        planner.limit_lag(is_meant, share.min(LAG_BYTES));
    }

    fn schemas(&self, generator: &mut SchemaGenerator) -> Vec<(String, Value)> {
        let sections = [
            ("tenants", "Those who get only parts of some tables.", generator.subschema_for::<TenantOptions>()),
            (
                "tenant_masks",
                "By a tenant's topic, the masks that its users have added.",
                generator.subschema_for::<MaskMap>(),
            ),
        ];
        let named = |about, each| json!({ "description": about, "type": "object", "additionalProperties": each });
        sections.map(|(name, about, each)| (name.to_owned(), named(about, each))).into()
    }
}
