// `node orms.js SCENARIO URL` prints what an ORM sees, a line of JSON a step, for tests/e2e/test_node_orms.py to compare.

const ANA = "00000000-0000-4000-8000-000000000abc";
const BO = "00000000-0000-4000-8000-000000000def";
const NOON = new Date("2025-03-01T12:00:00Z");
const CUSTOMERS = [
  { id: ANA, email: "ana@example.com", profile: { tier: "gold" } },
  { id: BO, email: "bo@example.com", profile: null },
];
const ORDERS = [
  { customerId: ANA, item: "kettle", price: "30.00", tags: ["steel", "sale"], placed: NOON, size: "large" },
  { customerId: BO, item: "mug", price: "8.25", tags: [], placed: null, size: "small" },
  { customerId: BO, item: "pan", price: "45.50", tags: ["tin"], placed: null, size: "small" },
];

const [scenario, url] = process.argv.slice(2);
const show = (step, seen) => console.log(JSON.stringify({ step, seen }));
const failure = (promise) => promise.then(() => Promise.reject(new Error("it did not fail")), (error) => error);

// Viewmill refuses a foreign key that it would have to enforce, so neither ORM is let make one.

async function openSequelize() {
  const { Sequelize, DataTypes, Op } = await import("sequelize");
  const db = new Sequelize(url, { logging: false, define: { timestamps: false } });
  const Customer = db.define("customer", {
    id: { type: DataTypes.UUID, primaryKey: true },
    email: { type: DataTypes.STRING(40), allowNull: false, unique: true, comment: "Where receipts go" },
    profile: DataTypes.JSONB,
  });
  const columns = {
    item: { type: DataTypes.TEXT, allowNull: false },
    quantity: { type: DataTypes.INTEGER, defaultValue: 1 },
    price: DataTypes.DECIMAL(8, 2),
    tags: DataTypes.ARRAY(DataTypes.TEXT),
    placed: DataTypes.DATE,
    size: DataTypes.ENUM("small", "large"),
  };
  const Order = db.define("order", columns, { indexes: [{ fields: ["item"] }] });
  Customer.hasMany(Order, { constraints: false });
  await db.authenticate();
  await db.sync();
  await db.sync();
  show("customers", await Customer.bulkCreate(CUSTOMERS));
  show("orders", await Order.bulkCreate(ORDERS));
  return { db, Customer, Order, DataTypes, Op };
}

async function sequelize() {
  const { db, Customer, Order, Op } = await openSequelize();
  const orders = (where) => Order.findAll({ where, order: ["id"] });
  show("by UUID", await Customer.findByPk(ANA));
  show("by JSON", await Customer.findAll({ where: { profile: { tier: "gold" } } }));
  show("by array", await orders({ tags: { [Op.contains]: ["sale"] } }));
  show("by several", await orders({ item: { [Op.iLike]: "K%" }, placed: { [Op.lte]: NOON }, size: "large" }));
  show("joined", await Customer.findAndCountAll({ include: Order, order: ["email", [Order, "id"]], limit: 2 }));
  show("sum", await Order.sum("price", { where: { customerId: [BO] } }));
  show("create", await Order.create({ item: "lamp", customerId: ANA }));
  show("update", await Order.update({ tags: ["new"] }, { where: { item: "mug" }, returning: true }));
  await Order.increment("quantity", { where: { customerId: BO } });
  show("upsert", await Customer.upsert({ id: BO, email: "bo@example.org" }));
  show("duplicate", (await failure(Customer.create({ id: ANA, email: "other" }))).name);
  const undone = async (transaction) => {
    await Order.destroy({ where: {}, transaction });
    throw new Error("undone");
  };
  show("rollback", (await failure(db.transaction(undone))).message);
  show("destroy", await db.transaction((transaction) => Order.destroy({ where: { item: "pan" }, transaction })));
  show("left", await orders({}));
  const schema = db.getQueryInterface();
  show("tables", (await schema.showAllTables()).sort());
  for (const table of ["customers", "orders"]) {
    show(`columns of ${table}`, await schema.describeTable(table));
    show(`indexes of ${table}`, await schema.showIndex(table));
    show(`foreign keys of ${table}`, await schema.getForeignKeyReferencesForTable(table));
  }
  await db.sync({ force: true });
  show("made again", await Order.count());
  await db.close();
}

async function sequelizeMigration() {
  const { db, DataTypes } = await openSequelize();
  const schema = db.getQueryInterface();
  await schema.addColumn("orders", "note", { type: DataTypes.STRING(10), defaultValue: "none" });
  await schema.renameColumn("orders", "note", "remark");
  await schema.changeColumn("orders", "quantity", { type: DataTypes.BIGINT, allowNull: false });
  await schema.removeColumn("orders", "tags");
  await schema.removeIndex("orders", ["item"]);
  show("columns", await schema.describeTable("orders"));
  await schema.renameTable("orders", "purchases");
  show("rows", await db.query("SELECT * FROM purchases ORDER BY id", { type: "SELECT" }));
  await db.close();
}

/** Connects, and has TypeORM make or alter the tables. `changed` is laid over the columns of an order. */
async function openTypeorm(changed = {}) {
  const { DataSource, EntitySchema } = await import("typeorm");
  const customer = new EntitySchema({
    name: "customer",
    columns: {
      id: { type: "uuid", primary: true },
      email: { type: "varchar", length: 40, unique: true, comment: "Where receipts go" },
      profile: { type: "jsonb", nullable: true },
    },
  });
  const order = new EntitySchema({
    name: "order",
    columns: {
      id: { type: "int", primary: true, generated: true },
      customerId: { type: "uuid" },
      item: { type: "text" },
      quantity: { type: "int", default: 1 },
      price: { type: "numeric", precision: 8, scale: 2 },
      tags: { type: "text", array: true },
      placed: { type: "timestamptz", nullable: true },
      size: { type: "enum", enum: ["small", "large"], default: "small" },
      ...changed,
    },
    relations: { customer: { type: "many-to-one", target: "customer", createForeignKeyConstraints: false } },
    indices: [{ columns: ["item"] }],
  });
  // Viewmill changes a column only outside a transaction.
  const migrationsTransactionMode = Object.keys(changed).length ? "none" : "all";
  const db = await new DataSource({ type: "postgres", url, entities: [customer, order], synchronize: true, migrationsTransactionMode }).initialize();
  // It compares the catalog with the entities, so whatever it would still change was reported wrongly.
  show("left to change", (await db.driver.createSchemaBuilder().log()).upQueries);
  return { db, customers: db.getRepository(customer), orders: db.getRepository(order) };
}

async function typeorm() {
  const { ArrayContains, ILike, In, JsonContains } = await import("typeorm");
  await (await openTypeorm()).db.destroy();
  const { db, customers, orders } = await openTypeorm();
  const find = (where) => orders.find({ where, order: { id: "ASC" } });
  show("customers", await customers.save(CUSTOMERS));
  show("orders", await orders.save(ORDERS));
  show("by UUID", await customers.findOneBy({ id: ANA }));
  show("by JSON", await customers.findBy({ profile: JsonContains({ tier: "gold" }) }));
  show("by array", await find({ tags: ArrayContains(["sale"]) }));
  show("by several", await find({ item: ILike("K%"), placed: NOON, size: "large", customerId: In([ANA, BO]) }));
  show("joined", await orders.findAndCount({ relations: { customer: true }, order: { id: "ASC" }, skip: 1, take: 2 }));
  show("sum", await orders.sum("price", { customerId: BO }));
  show("update", await orders.increment({ customerId: BO }, "quantity", 2));
  show("upsert", await customers.upsert({ id: BO, email: "bo@example.org" }, ["id"]));
  show("duplicate", (await failure(customers.insert({ id: ANA, email: "other" }))).code);
  show("delete", await db.transaction("REPEATABLE READ", (manager) => manager.delete("order", { item: "pan" })));
  show("left", await find({}));
  const runner = db.createQueryRunner();
  for (const name of ["customer", "order"]) {
    const { columns, indices, uniques, foreignKeys } = await runner.getTable(name);
    show(`table ${name}`, { columns, indices, uniques, foreignKeys });
  }
  await runner.release();
  await db.synchronize(true);
  show("made again", await orders.count());
  await db.destroy();
}

async function typeormMigration() {
  const before = await openTypeorm();
  await before.orders.save(ORDERS);
  await before.db.destroy();
  const { db, orders } = await openTypeorm({
    note: { type: "text", default: "none" },
    price: { type: "numeric", precision: 12, scale: 3, nullable: true },
    quantity: { type: "int", default: 2 },
  });
  show("rows", await orders.find({ order: { id: "ASC" } }));
  const runner = db.createQueryRunner();
  await runner.renameColumn("order", "note", "remark");
  await runner.dropColumn("order", "tags");
  show("altered", await runner.query('SELECT * FROM "order" ORDER BY id'));
  await runner.release();
  await db.destroy();
}

await { sequelize, sequelizeMigration, typeorm, typeormMigration }[scenario]();
